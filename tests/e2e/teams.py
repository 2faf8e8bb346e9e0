"""These are a tenant and its pods, for the tests of what the controller learns from them."""

import secrets

from testbed.controller import terminate
from testbed.pods import captured_pod
from testbed.registration import OPT_IN
from testbed.waiting import eventually
from tests.builders import container, memory, pod


def variant(name, **section):
    return {"name": name, "match": {"selector": {"matchLabels": {"variant": name}}}, "memory": section}


class Team:
    """An opted-in namespace."""

    def __init__(self, podshaper):
        self.podshaper = podshaper
        self.api = podshaper.plane.api
        self.name = self.api.create_namespace(OPT_IN)

    def create(self, template):
        return self.api.create_pod(self.name, template)

    def kill(self, template, **how):
        return terminate(self.api, self.create(template), **how)

    def next_pod(self, template):
        return self.api.create_pod(self.name, template, dry_run=True)

    def size(self, template):
        request, limit = memory(self.next_pod(template)["spec"]["containers"][0])
        assert request == limit
        return limit

    def reaches(self, template, size):
        return eventually(lambda: self.size(template) == size, f"pods of {size}Mi")

    def catch_up(self):
        """Pods are seen in order, so once a later kill has taken effect, all before it have."""
        marker = executor(f"marker-{secrets.token_hex(4)}")
        self.kill(marker)
        self.reaches(marker, 5406)

    def events(self, reason):
        path = f"/api/v1/namespaces/{self.name}/events"
        return eventually(lambda: self.api.get(path, fieldSelector=f"reason={reason}")["items"], reason)

    def remembered(self):
        history = self.podshaper.digest().get("history", ())
        return {entry["workload"] for entry in history if entry["namespace"] == self.name}


def executor(app="etl", heap="4g", **labels):
    template = captured_pod()
    template["metadata"]["labels"] |= {"spark-app-name": app, **labels}
    for entry in template["spec"]["containers"][0]["env"]:
        if entry["name"] == "SPARK_EXECUTOR_MEMORY":
            entry["value"] = heap
    return template


def replica(*flags, revision="5d9c7", limit=None, **labels):
    """Of the Deployment `web`."""
    main = container(command=["java", "-Xmx4g", *flags, "-jar", "app.jar"], limit=limit)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"web-{revision}", "uid": "1"}
    metadata = {"labels": {"pod-template-hash": revision, **labels}, "ownerReferences": [owner]}
    return pod(main) | {"metadata": {"generateName": "web-", **metadata}}
