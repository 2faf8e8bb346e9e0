"""The shipped manifests on a real control plane, with podshaper as local processes.

    with ControlPlane(directory) as plane, Install(plane) as install:
        install.kustomize()
        install.webhook.start(2)
        install.wait_until_live()

The webhook configurations are cluster-wide, so an install needs a control plane of its own.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Self

from testbed.api import Json, Refused
from testbed.balancer import Balancer
from testbed.controlplane import ControlPlane
from testbed.registration import OPT_IN
from testbed.replicas import Replicas
from testbed.server import ROOT
from testbed.tools import tool
from testbed.waiting import eventually
from webhook.formats import contract

BASE = ROOT / "manifests" / "base"
WITH_CONTROLLER = ROOT / "manifests" / "overlays" / "controller"
CHART = ROOT / "manifests" / "chart"
MUTATING, VALIDATING = (
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{contract.WEBHOOK_CONFIGURATION}"
    for kind in ("mutating", "validating")
)

_PROBE = {
    "metadata": {"name": "probe", "annotations": {contract.PROBE: ""}},
    "spec": {"containers": [{"name": "main", "image": "probe"}]},
}


class CommandFailed(Exception):
    pass


def run(program: str, *args: str | Path, kubeconfig: Path, stdin: str = "") -> str:
    """kubectl or helm, which see no cluster but that of `kubeconfig`. Returns all that they print."""
    home = kubeconfig.parent  # for their caches
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = [tool(program), f"--kubeconfig={kubeconfig}", *args]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, timeout=120)
    if done.returncode:
        raise CommandFailed(f"{program}: {done.stderr.strip()}")
    return done.stdout + done.stderr


class Install:
    """A context manager, which stops every replica at its end."""

    def __init__(self, plane: ControlPlane, namespace: str = contract.NAMESPACE) -> None:
        self.plane = plane
        self.api = plane.api
        self.namespace = namespace
        self.secret = f"/api/v1/namespaces/{namespace}/secrets/{contract.CERTIFICATE_SECRET}"
        self.policy = f"/api/v1/namespaces/{namespace}/configmaps/{contract.POLICY_CONFIG_MAP}"
        self.opted_in = self.api.create_namespace(OPT_IN)
        self._deployments: dict[str, Replicas] = {}
        self.webhook = self.deployment("podshaper")
        self.controller = self.deployment("podshaper-controller")
        self.balancer = Balancer(lambda: [each.port for each in self.webhook.ready])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for replicas in self._deployments.values():
            replicas.stop()
        self.balancer.close()

    def deployment(self, name: str) -> Replicas:
        """Runs any Deployment of the manifests."""
        replicas = Replicas(self.plane, self.namespace, name, self.plane.directory)
        return self._deployments.setdefault(name, replicas)

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        return run("kubectl", *args, kubeconfig=self.plane.kubeconfig, stdin=stdin)

    def helm(self, *args: str | Path) -> str:
        return run("helm", f"--namespace={self.namespace}", *args, kubeconfig=self.plane.kubeconfig)

    def kustomize(self, directory: Path = BASE) -> str:
        output = self.kubectl("apply", "-k", directory)
        self.route()
        return output

    def chart(self, *args: str) -> str:
        """Installs or upgrades, with these further arguments to helm."""
        output = self.helm("upgrade", "--install", "--create-namespace", "podshaper", CHART, *args)
        self.route()
        return output

    def route(self) -> None:
        """Points the Service at the balancer. Endpoints refuse loopback; an ExternalName does not."""
        service = f"/api/v1/namespaces/{self.namespace}/services/{contract.SERVICE}"
        self.api.patch(service, {"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})
        for path in (MUTATING, VALIDATING):
            self.patch_webhook(path, {"clientConfig": {"service": {"port": self.balancer.port}}})

    def patch_webhook(self, path: str, fields: Json) -> None:
        """Merges `fields` into the one webhook of `MUTATING` or `VALIDATING`."""
        body = {"webhooks": [{"name": self.api.get(path)["webhooks"][0]["name"], **fields}]}
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        response = self.api.request("PATCH", path, body, headers=headers)
        if not response.ok:
            raise Refused(response)

    def apply_policy(self, text: str) -> str:
        metadata = {"name": contract.POLICY_CONFIG_MAP, "namespace": self.namespace}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        body["data"] = {contract.POLICY_KEY: text}
        return self.kubectl("apply", "-f", "-", stdin=json.dumps(body))

    def probe(self) -> str:
        """The hash of the policy in force, asked through the API server. Empty if the call failed open."""
        pod = self.api.create_pod(self.opted_in, _PROBE, dry_run=True)
        return str(pod["metadata"]["annotations"][contract.PROBE])

    def wait_until_live(self) -> str:
        return eventually(self.probe, "the API server to reach podshaper", ignoring=(Refused,))
