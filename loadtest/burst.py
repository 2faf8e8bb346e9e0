"""The pod burst against a cluster of your own, which must be named by its kubeconfig and a namespace."""

import json
import secrets
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from loadtest.workloads import executor_template, fill
from webhook.cluster import ClusterError
from webhook.cluster.client import Client
from webhook.formats import contract
from webhook.kube import names

LABEL = "podshaper.io/burst"


@click.command()
@click.option("--kubeconfig", required=True, type=click.Path(path_type=Path), help="There is no default.")
@click.option(
    "--namespace", required=True, type=names.namespace_name, metavar="NS", help="There is no default."
)
@click.option("--pods", default=500, show_default=True, type=click.IntRange(1, 5000))
@click.option("--clients", default=50, show_default=True, type=click.IntRange(1, 200))
@click.option(
    "--create", is_flag=True, help="Really create the pods, then delete them. The default is a dry run."
)
def burst(kubeconfig: Path, namespace: str, pods: int, clients: int, create: bool) -> None:
    """Send Spark executors to a cluster, and report their rate and how many podshaper changed."""
    path, mark = f"/api/v1/namespaces/{namespace}/pods", secrets.token_hex(4)
    template = executor_template({LABEL: mark})

    def send(client: Client, numbers: range) -> list[tuple[float, bool]]:
        results = []
        for number in numbers:
            pod, sent = json.loads(fill(template, number)), time.perf_counter()
            del pod["metadata"]["ownerReferences"]
            stored = client.create(path, pod, None if create else {"dryRun": "All"})
            results.append(
                (time.perf_counter() - sent, contract.RULES in stored["metadata"].get("annotations", {}))
            )
        return results

    try:
        connections = [Client.connect(kubeconfig) for _ in range(clients)]
        try:
            started = time.perf_counter()
            with ThreadPoolExecutor(clients) as pool:
                shares = pool.map(send, connections, [range(n, pods, clients) for n in range(clients)])
                results = [result for share in shares for result in share]
            seconds = time.perf_counter() - started
        finally:
            if create:
                connections[0].delete(f"{path}?labelSelector={LABEL}%3D{mark}")
    except ClusterError as error:
        raise click.ClickException(str(error)) from None
    latencies = sorted(latency * 1000 for latency, _ in results)
    click.echo(
        f"{pods} pods {'created and deleted' if create else 'dry-run'} at {pods / seconds:.0f} a second; "
        f"median {statistics.median(latencies):.0f} ms, slowest {latencies[-1]:.0f} ms; "
        f"{sum(shaped for _, shaped in results)} changed by podshaper"
    )


if __name__ == "__main__":
    burst()
