"""These helpers install the chart on the real node, and run JVMs there that use the memory they are told."""

import json
from functools import partial

from testbed.install import CHART, run
from testbed.node import images
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import memory
from webhook.formats import contract

JVM = "localhost/jvm:1"
SERVICES = {  # images whose pods show no sign of Java
    "localhost/orders:1": ("java", "-Xms1g", "-Xmx1g", "-Xmn32m", "-Xint", "Hog"),
    "localhost/ledger:1": ("java", "-Xmx128m", "-Xint", "-XX:+ExitOnOutOfMemoryError", "Hog"),
}
slowly = partial(eventually, timeout=600, interval=1)  # The guest is some twenty times slower than its host.


class Chart:
    """This is the release `podshaper`. Unless a test says so, only its image, policy and switches are set."""

    namespace = contract.NAMESPACE

    def __init__(self, cluster):
        self.api = cluster.api
        self.kubectl = partial(run, "kubectl", kubeconfig=cluster.kubeconfig)
        self.helm = partial(run, "helm", f"--namespace={self.namespace}", kubeconfig=cluster.kubeconfig)

    def apply(self, policy, *, is_released=False, values=None, **controller):
        folder = images.released_source() / "manifests/chart" if is_released else CHART
        image = {"repository": "localhost/podshaper", "tag": "released" if is_released else "current"}
        values = {"image": image, "policy": policy, "controller": {"enabled": True, **controller}} | (
            values or {}
        )
        self.helm(
            "upgrade", "--install", "--create-namespace", "podshaper", folder, "-f-", stdin=json.dumps(values)
        )
        slowly(lambda: self._runs_only(f"localhost/podshaper:{image['tag']}"), "the rollout to end")

    def pods(self):
        return self.api.pods(self.namespace)

    def _runs_only(self, image):
        statuses = [each for pod in self.pods() for each in pod["status"].get("containerStatuses", [{}])]
        return [(each.get("image"), each.get("ready")) for each in statuses] == [(image, True)] * 4


class Team:
    """This is a namespace, and the workloads in it."""

    def __init__(self, cluster):
        self.api = cluster.api
        self.name = self.api.create_namespace(OPT_IN)
        self.path = f"/api/v1/namespaces/{self.name}"
        slowly(lambda: self.api.request("GET", f"{self.path}/serviceaccounts/default").ok, "its account")

    def job(self, name, command):
        spec = {"backoffLimit": 2, "template": template(name, command, "Never")}
        self.api.create(
            f"/apis/batch/v1/namespaces/{self.name}/jobs", {"metadata": {"name": name}, "spec": spec}
        )

    def deployment(self, name, command, replicas=1, **container):
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(name, command),
        }
        spec["template"]["spec"]["containers"][0] |= container
        body = {"metadata": {"name": name}, "spec": spec}
        self.api.create(f"/apis/apps/v1/namespaces/{self.name}/deployments", body)

    def pod(self, name, command):
        body = template(name, command)
        body["metadata"]["name"] = name
        return self.api.create_pod(self.name, body)

    def next_limit(self, annotations=None):
        """Returns the limit that a small JVM would get now."""
        body = template("probe", hog()) | {"metadata": {"name": "probe", "annotations": annotations}}
        return limit_of(self.api.create_pod(self.name, body, dry_run=True))

    def pods(self, selector):
        """Returns the pods that are not being deleted, the oldest first."""
        found = [
            each for each in self.api.pods(self.name, selector) if "deletionTimestamp" not in each["metadata"]
        ]
        return sorted(found, key=lambda each: each["metadata"]["creationTimestamp"])

    def replace(self, name):
        """Deletes a Deployment's one pod, which must never have restarted, and returns the next."""
        (old,) = self.pods(f"app={name}")
        assert status_of(old)["restartCount"] == 0
        self.api.delete(f"{self.path}/pods/{old['metadata']['name']}")
        (new,) = slowly(lambda: [each for each in self.pods(f"app={name}") if status_of(each).get("ready")])
        return new

    def runs(self, selector):
        """Waits for a pod to succeed, and returns the limit of each pod in MiB with how it ended."""
        slowly(
            lambda: any(each["status"]["phase"] == "Succeeded" for each in self.pods(selector)), "a success"
        )
        ends = [(limit_of(each), status_of(each)["state"]["terminated"]) for each in self.pods(selector)]
        return [(limit, end["reason"], end["exitCode"]) for limit, end in ends]

    def has_done_its_steps(self, pod):
        path = f"{self.path}/pods/{pod['metadata']['name']}/log"
        return self.api.request("GET", path).text.endswith("done\n")

    def events(self, reason):
        found = slowly(
            lambda: self.api.get(f"{self.path}/events", fieldSelector=f"reason={reason}")["items"], reason
        )
        return [each["message"] for each in found]

    def failures(self):
        """Returns how each container last ended, with the end of what it printed."""
        found = []
        for pod in self.api.pods(self.name):
            status, path = status_of(pod), f"{self.path}/pods/{pod['metadata']['name']}/log"
            for state, previous in (("state", "false"), ("lastState", "true")):
                if end := status.get(state, {}).get("terminated"):
                    log = self.api.request("GET", path, params={"previous": previous, "tailLines": "30"}).text
                    found.append(f"{pod['metadata']['name']}: {end}\n{log}")
        return found

    def remove(self):
        self.api.request("DELETE", self.path)
        slowly(lambda: not self.api.pods(self.name), "its pods to end")


def hog(*steps, heap="64m", flags=()):
    """Returns the command of a JVM that takes these steps of Hog.java. A heap of 64m needs 448Mi."""
    return ["java", f"-Xmx{heap}", "-Xint", *flags, "Hog", *steps]


def template(name, command, restart_policy="Always"):
    spec = {
        "restartPolicy": restart_policy,
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": JVM, "command": command}],
    }
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def limit_of(pod):
    return memory(pod["spec"]["containers"][0])[1]


def status_of(pod):
    return pod["status"].get("containerStatuses", [{}])[0]
