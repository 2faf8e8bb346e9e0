"""`podshaper doctor` prints the result of each check in `webhook.doctor` as it comes in."""

from pathlib import Path

import click

from webhook.cli.common import cluster_options, kubectl_client, option
from webhook.formats import contract
from webhook.kube.names import namespace_name, plain_name


@click.command()
@cluster_options
@option(
    "--namespace",
    "-n",
    type=namespace_name,
    metavar="NS",
    help="The namespace to try. Without it, or if it is podshaper's own, one that has opted in.",
)
@option(
    "--webhook-configuration",
    default=contract.WEBHOOK_CONFIGURATION,
    type=plain_name,
    metavar="NAME",
    help="The install's MutatingWebhookConfiguration.",
)
def doctor(
    kubeconfig: Path | None, context: str | None, namespace: str | None, webhook_configuration: str
) -> None:
    """Check an install from end to end.

    Changes nothing. Exits 1 with each broken link and its fix.
    """
    from webhook.doctor.checks import run_checks
    from webhook.doctor.results import summary

    results = []
    with kubectl_client(kubeconfig, context) as (client, default_namespace):
        for result in run_checks(client, webhook_configuration, namespace, default_namespace):
            results.append(result)
            click.echo("\n".join(result.lines()))
    click.echo(f"\n{summary(results)}")
    if any(result.is_broken for result in results):
        raise click.exceptions.Exit(1)
