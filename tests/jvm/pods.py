"""Builders for the pods that the heap readers are tested on."""

import json
from pathlib import Path

import msgspec

from webhook.engines.read import read_jvms
from webhook.kube.pod import Pod

DATA = Path(__file__).parents[1] / "data"
MIB = 1 << 20
GIB = 1 << 30
SECRET = {"secretKeyRef": {"name": "jvm", "key": "options"}}
MEMORY_LIMIT = {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}


def load(name):
    return json.loads((DATA / name).read_text())


def env(**variables):
    return [
        {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
        for name, value in variables.items()
    ]


def read_pod(manifest):
    return read_jvms(msgspec.convert(manifest, Pod))


def read_all(*containers, labels=None):
    return read_pod({"metadata": {"labels": labels}, "spec": {"containers": containers}})


def read(labels=None, **container):
    return read_all(container, labels=labels)[0]


def script(text, **variables):
    return read(command=["sh", "-c", text], env=env(**variables))
