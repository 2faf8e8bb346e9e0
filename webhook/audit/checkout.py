"""Finds the objects that some files and folders would deploy, and accounts for every file on the way.

A checkout is untrusted, and is taken as it is. Nothing in it is run, and no file in it can end the audit.
"""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from webhook.audit.ledger import AuditLedger
from webhook.audit.report import FileCounts
from webhook.audit.written import WrittenObject
from webhook.documents.errors import FieldPath, render_path
from webhook.documents.files import (
    STDIN,
    SUFFIXES,
    Document,
    InputError,
    is_file,
    is_folder,
    name_of,
    stream_documents,
)
from webhook.documents.text import as_text
from webhook.kube.pod import Json
from webhook.offline import kustomize
from webhook.offline.kustomize import Kustomization, Kustomizations, real_path
from webhook.offline.templates import languages_for, shell_word

_Fate = Literal["read", "no_manifest", "not_looked_at", "skipped"]

_CHART = "Chart.yaml"
_CHART_PARTS = (_CHART, "templates", "charts", "crds")
_VERSION_CONTROL = (".git", ".hg", ".svn")
_SAMPLE = 1 << 20  # This many characters of a file tell what it is.
_OBJECT_KEY = re.compile(r"""(?i)\b(?:apiVersion|kind|items|containers)["']?[ \t]*:""")
_ANY_KEY = re.compile(r"""(?m)^[ \t{]*["']?[\w$][-\w.]*["']?:""")
# Other programs' files have tags, comments in JSON, and templates of their own.
_OTHER_DIALECT = re.compile(r"(?m)[:-] +!\w|(?:^|\s)(?://|/\*)|,\s*[]}]|\{[{%]")
_TEMPLATE = re.compile(r"\{[{%]")


class Checkout:
    """Some files and folders. A file counts once, however many arguments or links lead to it."""

    def __init__(self, inputs: Sequence[Path], ledger: AuditLedger) -> None:
        self._ledger = ledger
        self._files: dict[Path, Path] = {}  # the path that is shown, by the real one
        self._fates: dict[Path, _Fate] = {}
        self._named = {_identity(each) for each in inputs if not is_folder(each)}
        self._is_one_file = len(inputs) == len(self._named) == 1
        self._roots = [real_path(each) for each in inputs if is_folder(each)]
        found = [file for each in inputs for file in (self._walk(each) if is_folder(each) else [each])]
        for path in sorted(found, key=os.path.islink):
            self._files.setdefault(_identity(path), path)

    def objects(self) -> Iterator[WrittenObject]:
        """Yields each object that is deployed as it is written. By its end, every file is in the ledger."""
        self._pass_over_charts()
        own = [
            path
            for path in self._undecided()
            if path.name in kustomize.FILE_NAMES and self._is_kustomize(path)
        ]
        yield from self._kustomized(Kustomizations(own, self._settings))
        folders = {path.parent for path in own}
        for path in self._undecided():
            is_unlisted = path.parent in folders and _identity(path) not in self._named
            origin = "" if self._is_one_file else name_of(path)
            for document in self._read(path):
                yield WrittenObject(document, path, origin, is_unlisted=is_unlisted)
        self._ledger.files = FileCounts(total=len(self._fates), **Counter[str](self._fates.values()))

    def _walk(self, root: Path) -> Iterator[Path]:
        """Yields the files below a folder. A link to a folder is not followed, as it may lead anywhere."""
        pending = [root]
        while pending:
            path = pending.pop()
            if not is_folder(path):
                yield path
            elif path != root and path.is_symlink():
                if not any(map(real_path(path).is_relative_to, self._roots)) and self._settle(
                    path, "not_looked_at"
                ):
                    cause = (
                        "it links to a folder outside those given; name it as an argument to have it judged"
                    )
                    self._ledger.pass_over(str(path), cause, files=[str(path)])
            else:
                try:
                    inner = (each for each in path.iterdir() if each.name not in _VERSION_CONTROL)
                    pending += sorted(inner, reverse=True)
                except OSError as error:
                    self._skip(path, 1, f"cannot be read: {error.strerror}")

    def _undecided(self) -> list[Path]:
        return [path for real, path in self._files.items() if real not in self._fates]

    def _settle(self, path: Path, fate: _Fate) -> bool:
        """Gives a file its fate unless it has one, and says whether it had none."""
        is_new = (real := _identity(path)) not in self._fates
        self._fates.setdefault(real, fate)
        return is_new

    def _skip(self, path: Path, line: int, cause: str, at: FieldPath = ()) -> None:
        if self._fates.get(real := _identity(path)) != "skipped":
            self._ledger.skip_file(f"{name_of(path)}:{line}", f"{render_path(at)}: {cause}")
        self._fates[real] = "skipped"

    def _pass_over(self, title: str, cause: str, render: str, paths: Iterable[Path]) -> None:
        files = [str(path) for path in paths if self._settle(path, "not_looked_at")]
        self._ledger.pass_over(title, cause, render, files=files)

    def _pass_over_charts(self) -> None:
        """Names each Helm chart, which stands for its templates and its subcharts."""
        folders = {path.parent for path in self._files.values() if path.name == _CHART}
        charts: dict[Path, list[Path]] = {}
        for path in self._files.values():
            parts = (each for each in (*reversed(path.parents), path) if each.name in _CHART_PARTS)
            # Only a part of a chart may have been given.
            owners = (each.parent for each in parts if each.parent in folders or _is_charts_templates(each))
            if (chart := next(owners, None)) is not None:
                charts.setdefault(chart, []).append(path)
        for chart, files in charts.items():
            settings = self._settings(chart / _CHART) or {}
            if settings.get("type") == "library":  # It renders nothing by itself.
                for path in files:
                    self._settle(path, "no_manifest")
            else:
                update = " --dependency-update" * bool(settings.get("dependencies"))
                render = f"helm template {shell_word(chart)}{update}"
                self._pass_over(f"Helm chart {chart}", "its templates are not rendered", render, files)

    def _is_kustomize(self, path: Path) -> bool:
        """Says whether a file is kustomize's own. Flux has an object that people save under that name."""
        return not re.search(r"(?m)^apiVersion: *[\"']?kustomize\.toolkit\.fluxcd\.io", _sample(path))

    def _kustomized(self, kustomizations: Kustomizations) -> Iterator[WrittenObject]:
        """Yields the objects of the plain overlays, and names each of the others."""
        unrendered = []
        for top in kustomizations.tops():
            uses = kustomize.uses(top)
            if top.is_component or any(each.obstacle for each, _ in uses):
                unrendered.append((top, [each for each, _ in uses]))
                continue
            folder = real_path(top.path.parent)
            for each, _ in uses:
                self._settle(each.path, "read")
            for real, namespace in dict.fromkeys((real, ns) for each, ns in uses for real in each.resources):
                route = top.path.parent / os.path.relpath(real, folder)
                path = self._files.get(real, route)
                for document in self._read(path, is_listed=True):
                    yield WrittenObject(document, path, str(route), namespace)
        for top, used in unrendered:
            self._pass_over_overlay(top, used)

    def _pass_over_overlay(self, top: Kustomization, used: list[Kustomization]) -> None:
        folder = top.path.parent
        reals = (real for each in used for real in (_identity(each.path), *each.files))
        files = [self._files[real] for real in reals if real in self._files]
        if top.is_component:
            cause = "no kustomization here takes it in; render one that does"
            self._pass_over(f"kustomize component {folder}", cause, "", files)
            return
        first = next(each for each in used if each.obstacle)
        which = "it" if first is top else f"its base {os.path.relpath(first.path.parent, folder)}"
        flag = " --enable-helm" * any(each.needs_helm for each in used)
        render = f"kubectl kustomize {shell_word(folder)}{flag}"
        self._pass_over(
            f"kustomization {folder}", f"it must be rendered, as {which} {first.obstacle}", render, files
        )

    def _settings(self, path: Path) -> Json | None:
        """Returns the mapping in a chart's or a kustomization's own file, or skips the file."""
        if cause := _why_unopened(path):
            self._skip(path, 1, cause)
            return None
        try:
            documents = list(stream_documents(path))
        except InputError as error:
            self._skip_for(path, error)
            return None
        if not documents or isinstance(documents[0].data, dict):
            return dict(documents[0].data) if documents else {}
        self._skip(path, documents[0].line(()), "expected a mapping")
        return None

    def _read(self, path: Path, *, is_listed: bool = False) -> Iterator[Document]:
        """Yields the objects in a file, and gives the file its fate."""
        is_named = _identity(path) in self._named
        is_manifest = is_named or is_listed or path.suffix.lower() in SUFFIXES
        languages = languages_for(path.name)
        if (is_manifest or languages) and not is_named and (cause := _why_unopened(path)):
            self._skip(path, 1, cause)
            return
        sample = _sample(path) if languages or is_manifest else ""
        for language in languages:
            if re.search(language.text, sample) and not (language.is_plain and (is_named or is_listed)):
                render = language.command.format(shell_word(path))
                self._pass_over(str(path), f"it is {language.title}", render, [path])
                return
        fate: _Fate = "no_manifest"
        try:
            for document in stream_documents(path) if is_manifest else ():
                if fate != "read" and _is_json_patch(document.data):
                    self._pass_over(
                        name_of(path), "it is a patch, which no kustomization here uses", "", [path]
                    )
                    return
                for each in _objects_in(document, is_expected=is_named):
                    fate = "read"
                    yield each
        except InputError as error:
            if is_named or is_listed or fate == "read" or not _is_anothers(path, sample):
                self._skip_for(path, error, is_template=bool(_TEMPLATE.search(sample)))
        self._settle(path, fate)

    def _skip_for(self, path: Path, error: InputError, *, is_template: bool = False) -> None:
        (line, at, cause), *others = error.problems
        if is_template and "unrendered" not in cause:
            cause += "; if this is a template, render it first"
        if others:
            cause += f"; there are more mistakes, on line{'s' * (len(others) > 1)} "
            cause += ", ".join(str(each.line) for each in others)
        self._skip(path, line, cause, at)


def _identity(path: Path) -> Path:
    """Returns what tells one file from another. A chart's or a kustomization's own is known by its folder."""
    if path.name == _CHART or path.name in kustomize.FILE_NAMES:
        return real_path(path.parent) / path.name
    return path if path == STDIN else real_path(path)


def _is_charts_templates(path: Path) -> bool:
    return path.name == "templates" and is_file(path.parent / _CHART)


def _why_unopened(path: Path) -> str:
    """Says why a file that nobody named is not even opened. A pipe or a device might never end."""
    try:
        return "" if stat.S_ISREG(path.stat().st_mode) else "cannot be read: it is not a regular file"
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def _sample(path: Path) -> str:
    """Returns the start of a file, or nothing for one that cannot be read twice."""
    if is_file(path):
        with contextlib.suppress(OSError), path.open("rb") as file, as_text(file, errors="replace") as text:
            return text.read(_SAMPLE)
    return ""


def _is_anothers(path: Path, sample: str) -> bool:
    """Says whether a file that cannot be parsed is plainly some other program's, and so no manifest."""
    if path.name.startswith("._"):  # macOS keeps a file's attributes in one of these.
        return True
    is_whole = len(sample) < _SAMPLE
    return (
        is_whole
        and not _OBJECT_KEY.search(sample)
        and all(each.search(sample) for each in (_ANY_KEY, _OTHER_DIALECT))
    )


def _is_json_patch(data: Any) -> bool:
    """Says whether a value is a JSON Patch or, as JSON is streamed, one of its operations."""
    match data:
        case {"op": str(), "path": str()} | [{"op": str(), "path": str()}, *_]:
            return True
    return False


def _objects_in(document: Document, *, is_expected: bool) -> Iterator[Document]:
    """Yields what is meant as an object, also in lists. Where one `is_expected`, so is any stray value."""
    at: FieldPath = ()
    match document.data:
        case list(items):
            pass
        case {"items": list(items)} if str(document.data.get("kind", "List")).endswith("List"):
            document.refuse_run_together()
            at, is_expected = ("items",), is_expected or "kind" in document.data
        case data:
            if _looks_like_object(data) if isinstance(data, dict) else is_expected:
                yield document
            return
    for index, item in enumerate(items):
        yield from _objects_in(document.part((*at, index), item), is_expected=is_expected)


def _looks_like_object(data: Json) -> bool:
    """Tells an object, however mistyped, from a chart's values or another program's settings."""
    keys = {key.strip().lower() for key in data}
    match data:
        case {"spec": {"containers": _} | {"template": _}}:
            return True
    if "kind" in keys:
        return not keys.isdisjoint(("apiversion", "metadata", "spec", "objects", "request"))
    return keys >= {"apiversion", "metadata"}
