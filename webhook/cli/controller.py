"""`podshaper controller` turns its flags into settings, and starts the process in `webhook.controller`."""

from typing import Any

import click

from webhook.cli import common
from webhook.cli.common import PATH, Failure, option
from webhook.cli.prometheus import prometheus_options


@click.command()
@common.policy_option
@common.policy_configmap_option
@common.read_configmaps_option
@common.agent_namespace_option
@option("--kubeconfig", type=PATH, metavar="FILE", help="Without it, the pod's own account.")
@common.own_namespace_option
@option("--host", default="127.0.0.1", help="The address for --port.")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve /healthz, /readyz and /metrics over HTTP.",
)
@option(
    "--lease-duration",
    default=10,
    type=click.IntRange(2, 300),
    metavar="SECONDS",
    help="How long after its last heartbeat a leader counts as dead.",
)
@option(
    "--patch-pods/--no-patch-pods",
    default=True,
    help="Whether it may patch pods. If not, the webhook holds no executor and closes no tier.",
)
@option(
    "--create-podgroups/--no-create-podgroups",
    default=True,
    help="Whether it may create Volcano's PodGroups. If not, the webhook names none.",
)
@prometheus_options
@common.log_level_option
def controller(**options: Any) -> None:
    """Watch pods and nodes, to keep raises harmless and for the policy's optional sections.

    Give it the same policy as the webhook. Of several replicas, one leads.
    """
    from webhook.controller.run import ControllerSettings, run
    from webhook.process.settings import StartError

    try:
        run(ControllerSettings(**options))
    except StartError as error:
        raise Failure(str(error)) from None
