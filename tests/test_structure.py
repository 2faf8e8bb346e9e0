"""What keeps the code and its docs in step."""

import ast
import re
from collections import Counter

from tests.builders import ROOT
from webhook.shaping import Reason

SOURCES = {path: path.read_text() for path in (ROOT / "webhook").rglob("*.py")}


def test_the_docs_list_exactly_the_reasons_that_there_are():
    listed = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/reference/reasons.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(Reason)


def test_every_reason_is_given_somewhere():
    used = {name for text in SOURCES.values() for name in re.findall(r"\bReason\.([A-Z_]+)", text)}
    assert used == {reason.name for reason in Reason}


def test_no_two_public_classes_share_a_name():
    tops = [node for text in SOURCES.values() for node in ast.parse(text).body]
    names = Counter(node.name for node in tops if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []


def test_only_one_module_spells_api_paths():
    spelled = [
        path.name
        for path, text in SOURCES.items()
        if re.search(r"\"/apis?/", text) and "evidence" not in path.parts
    ]
    assert spelled == ["paths.py"]
