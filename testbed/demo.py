"""`make demo`: start the server, send it a real Spark executor over HTTPS, and show what changed."""

import base64
import json
import os
import sys
import tempfile
from pathlib import Path

import jsonpatch
from rich.console import Console
from rich.table import Table
from rich.text import Text

from testbed.api import Json
from testbed.pods import captured_pod, memory_of, review_of
from testbed.server import ROOT, Server

POLICY = "testbed/demo.yaml"


def describe(pod: Json) -> dict[str, str]:
    spec = pod["spec"]
    request, limit = memory_of(pod)
    return {
        "memory request": str(request),
        "memory limit": str(limit),
        "tolerations": "\n".join(each["key"] for each in spec["tolerations"]),
        "nodeSelector": "\n".join(f"{key}={value}" for key, value in spec.get("nodeSelector", {}).items()),
        "nodeName": spec.get("nodeName", ""),
    }


def main() -> None:
    console = Console(highlight=False)
    before = captured_pod()
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch), policy=ROOT / POLICY) as server:
        console.print(f"Started podshaper at {server.url} with {POLICY}")
        response = server.review(review_of(before))
    after = jsonpatch.apply_patch(before, json.loads(base64.b64decode(response["patch"])))

    table = Table("", "before", "after", title="A Spark 2.3 executor with a 4g heap, sent to /mutate")
    for (name, old), new in zip(describe(before).items(), describe(after).values(), strict=True):
        table.add_row(name, old or "-", Text(new, "bold green" if new != old else ""))
    for column in table.columns:
        column.overflow = "fold"
    console.print(table)
    command = os.path.relpath(Path(sys.executable).with_name("podshaper"))
    print("\nThe demo server has stopped. To keep one serving on port 10250:")
    print(f"\n  {command} serve --policy {POLICY}\n")


if __name__ == "__main__":
    main()
