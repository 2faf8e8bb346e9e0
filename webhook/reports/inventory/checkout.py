"""Finds the objects that some files and folders would deploy, and accounts for every file on the way.

A checkout is untrusted, and is taken as it is. Nothing in it is run, and no file in it can end the audit.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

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
from webhook.documents.objects import holds_pods
from webhook.kube.pod import Json
from webhook.offline import kustomize, signs
from webhook.offline.kustomize import Kustomization, Kustomizations, real_path
from webhook.offline.templates import languages_for, shell_word
from webhook.reports.audit.report import FileCounts
from webhook.reports.inventory.ledger import AuditLedger
from webhook.reports.inventory.written import WrittenObject, objects_in

_Fate = Literal["read", "no_manifest", "not_looked_at", "skipped"]

_CHART = "Chart.yaml"
_CHART_PARTS = (_CHART, "templates", "charts", "crds")
_VERSION_CONTROL = (".git", ".hg", ".svn")
_LINKED = "it links to a folder outside those given; name it as an argument to have it judged"
_UNUSED_PATCH = "it is a patch, which no kustomization here uses"
_EMBEDDED = "it holds a pod spec within something that is no manifest"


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
        # Of a file's names, one with a manifest's suffix is kept, and else the one that is no link.
        for path in sorted(sorted(found, key=os.path.islink), key=_has_suffix, reverse=True):
            self._files.setdefault(_identity(path), path)

    def objects(self) -> Iterator[WrittenObject]:
        """Yields each object that is deployed as it is written. By its end, every file is in the ledger."""
        self._pass_over_charts()
        own = [path for path in self._undecided() if _is_kustomization(path)]
        yield from self._kustomized(Kustomizations(own, self._settings))
        folders = {path.parent for path in own}
        for path in self._undecided():
            is_unlisted = not folders.isdisjoint(path.parents) and _identity(path) not in self._named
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
                is_inside = any(map(real_path(path).is_relative_to, self._roots))
                if not is_inside and self._settle(path, "not_looked_at"):
                    self._ledger.pass_over(str(path), _LINKED, files=[str(path)])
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

    def _skip(
        self, path: Path, line: int, cause: str, at: FieldPath = (), *, is_template: bool = False
    ) -> None:
        if self._fates.get(real := _identity(path)) != "skipped":
            place = f"{name_of(path)}:{line}"
            self._ledger.skip_file(place, f"{render_path(at)}: {cause}", is_template=is_template)
        self._fates[real] = "skipped"

    def _pass_over(self, title: str, cause: str, render: str, paths: Iterable[Path]) -> None:
        files = [str(path) for path in paths if self._settle(path, "not_looked_at")]
        self._ledger.pass_over(title, cause, render, files=files)

    def _pass_over_charts(self) -> None:
        """Names each Helm chart, which stands for its templates and its subcharts."""
        folders = {path.parent for path in self._files.values() if path.name == _CHART}
        settings = cache(lambda chart: self._settings(chart / _CHART) or {})
        charts: dict[Path, list[Path]] = {}
        for path in self._files.values():
            parts = (each for each in (*reversed(path.parents), path) if each.name in _CHART_PARTS)
            # Only a part of a chart may have been given.
            owners = [each.parent for each in parts if each.parent in folders or _is_charts_templates(each)]
            if owners:
                rendered = (each for each in owners if settings(each).get("type") != "library")
                charts.setdefault(next(rendered, owners[-1]), []).append(path)
        for chart, files in charts.items():
            if settings(chart).get("type") != "library":
                needs_others = settings(chart).get("dependencies") or is_file(chart / "requirements.yaml")
                render = f"helm template {shell_word(chart)}{' --dependency-update' * bool(needs_others)}"
                self._pass_over(f"Helm chart {chart}", "its templates are not rendered", render, files)
            elif any(signs.shows_pod_spec(signs.sample_of(each)) for each in files):
                self._pass_over(f"Helm library {chart}", "only a chart that uses it renders it", "", files)
            else:
                for path in files:
                    self._settle(path, "no_manifest")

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
                    yield WrittenObject(document, path, str(route), namespace, str(top.path))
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
        flag += " --load-restrictor LoadRestrictionsNone" * any(each.reaches_out for each in used)
        render = f"kubectl kustomize {shell_word(folder)}{flag}"
        cause = f"it must be rendered, as {which} {first.obstacle}"
        self._pass_over(f"kustomization {folder}", cause, render, files)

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
        is_manifest = is_named or is_listed or _has_suffix(path)
        languages = languages_for(path.name)
        if (is_manifest or languages) and not is_named and (cause := _why_unopened(path)):
            self._skip(path, 1, cause)
            return
        sample = "" if signs.is_documentation(path) else signs.sample_of(path)
        for language in languages:
            if re.search(language.text, sample) and not (language.is_plain and (is_named or is_listed)):
                render = language.command.format(shell_word(path))
                self._pass_over(str(path), f"it is {language.title}", render, [path])
                return
        fate: _Fate = "no_manifest"
        embeds_pods = False
        try:
            for document in stream_documents(path) if is_manifest else ():
                if fate != "read" and _is_json_patch(document.data):
                    self._pass_over(name_of(path), _UNUSED_PATCH, "", [path])
                    return
                is_object = False
                for each in objects_in(document, is_expected=is_named):
                    fate, is_object = "read", True
                    yield each
                embeds_pods = embeds_pods or (not is_object and holds_pods(document.data))
        except InputError as error:
            if is_named or is_listed or fate == "read" or signs.may_be_manifest(path, sample):
                lines = (each.line for each in error.problems)
                self._skip_for(path, error, is_template=signs.is_template(sample, lines))
                return
        if fate == "read":
            self._settle(path, fate)
        if embeds_pods or (fate != "read" and signs.shows_pod_spec(sample)):
            if not is_manifest and signs.starts_as_object(sample):
                cause = "it is a manifest under another suffix"
                self._pass_over(str(path), cause, f"cat {shell_word(path)}", [path])
            else:
                self._pass_over(name_of(path), _EMBEDDED, "", [path])
        self._settle(path, fate)

    def _skip_for(self, path: Path, error: InputError, *, is_template: bool = False) -> None:
        (line, at, cause), *others = error.problems
        if is_template:
            at, cause = (), "it is a Go or Jinja template, and no YAML until it is rendered"
        if others:
            cause += f"; there are more mistakes, on line{'s' * (len(others) > 1)} "
            cause += ", ".join(str(each.line) for each in others)
        self._skip(path, line, cause, at, is_template=is_template)


def _identity(path: Path) -> Path:
    """Returns what tells one file from another. A chart's or a kustomization's own is known by its folder."""
    if path.name == _CHART or path.name in kustomize.FILE_NAMES:
        return real_path(path.parent) / path.name
    return path if path == STDIN else real_path(path)


def _is_kustomization(path: Path) -> bool:
    """Says whether a file is kustomize's own. Flux has an object that people save under that name."""
    flux = r"(?m)^apiVersion: *[\"']?kustomize\.toolkit\.fluxcd\.io"
    return path.name in kustomize.FILE_NAMES and not re.search(flux, signs.sample_of(path))


def _is_charts_templates(path: Path) -> bool:
    return path.name == "templates" and is_file(path.parent / _CHART)


def _why_unopened(path: Path) -> str:
    """Says why a file that nobody named is not even opened. A pipe or a device might never end."""
    try:
        return "" if stat.S_ISREG(path.stat().st_mode) else "cannot be read: it is not a regular file"
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def _has_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _is_json_patch(data: Any) -> bool:
    """Says whether a value is a JSON Patch or, as JSON is streamed, one of its operations."""
    match data:
        case {"op": str(), "path": str()} | [{"op": str(), "path": str()}, *_]:
            return True
    return False
