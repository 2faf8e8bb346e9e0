"""`podshaper serve` turns its flags into settings, and starts the process in `webhook.server`."""

from typing import Any

import click

from webhook.cli import common
from webhook.cli.common import PATH, Failure, option
from webhook.documents.values import parse_duration
from webhook.formats import contract


@click.command()
@common.policy_option
@option("--host", default="127.0.0.1", help="The address to listen on.")
@option("--port", default=10250, type=click.IntRange(0, 65535), metavar="PORT", help="The HTTPS port.")
@option("--workers", default=1, type=click.IntRange(1, 64), metavar="N", help="Processes, a core each.")
@option(
    "--replicas",
    default=1,
    type=click.IntRange(1),
    metavar="N",
    help="How many replicas answer reviews. In a burst, each grants only its share of what a quota has left.",
)
@option(
    "--cert-dir",
    type=PATH,
    metavar="DIR",
    help="Holds tls.crt and tls.key; they are made, with ca.crt, if absent. Without it, a temporary folder.",
)
@option("--kubeconfig", type=PATH, metavar="FILE", help="Outside a pod and without this, no cluster is used.")
@common.own_namespace_option
@common.policy_configmap_option
@common.read_configmaps_option
@common.agent_namespace_option
@option(
    "--cert-secret", metavar="NAME", help="Keep a CA and certificate in this Secret, and inject the caBundle."
)
@option("--service", default=contract.SERVICE, metavar="NAME", help="The Service that certificates name.")
@option(
    "--webhook-configuration",
    default=contract.WEBHOOK_CONFIGURATION,
    metavar="NAME",
    help="The mutating and validating configurations that get the caBundle.",
)
@option("--cert-lifetime", default="90d", type=parse_duration, metavar="TIME", help="With --cert-secret.")
@option("--ca-lifetime", default="1825d", type=parse_duration, metavar="TIME", help="With --cert-secret.")
@option("--client-ca", type=PATH, metavar="FILE", help="Take reviews only from clients that this CA signed.")
@option("--client-name", multiple=True, metavar="CN", help="And only with one of these common names.")
@option(
    "--shutdown-delay",
    default=5.0,
    type=click.FloatRange(0, 300),
    metavar="SECONDS",
    help="How long to go on answering after SIGTERM.",
)
@common.log_level_option
def serve(**options: Any) -> None:
    """Run the admission webhook."""
    from webhook.process.settings import StartError
    from webhook.server.serve import serve
    from webhook.server.settings import ServerSettings
    from webhook.tls.identity import CertificateError

    try:
        serve(ServerSettings(**options))
    except (CertificateError, StartError) as error:
        raise Failure(str(error)) from None
