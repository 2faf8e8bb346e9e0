"""Recognises manifests that some tool has yet to fill in, and fills in OpenShift's Templates."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from webhook.documents.errors import FieldPath
from webhook.documents.files import STDIN, Document
from webhook.documents.objects import settings_named_in, texts_in
from webhook.documents.yamltree import MAX_BYTES
from webhook.kube.names import quoted
from webhook.kube.pod import Json, View

_PLACEHOLDER = re.compile(r"\$\{\{?(?P<name>\w{1,200})[^{}]{0,200}\}\}?|\{\{[^{}]{1,200}\}\}")
_PARAMETER = re.compile(r"\$\{\{(\w+)\}\}|\$\{(\w+)\}")
_HEAP_FLAG = re.compile(r"(?:-Xmx|HeapSize=|RAMPercentage=|RAMFraction=)[0-9]{0,20}$")
_HEAP_VARIABLE = re.compile(r"(?:JAVA|JVM|CATALINA)_\w{0,40}(?:OPTS|OPTIONS|MEM)|HEAP")
_OPTION_START = re.compile(r"""(?:^|[\s"'])(?:-X{0,2}:?)?$""")
_JAVA = re.compile(r"\bjava\b|-Xm[sx]|-jar\b")
_COUNTS = ("replicas", "parallelism", "completions", "instances", "maxSurge", "maxUnavailable")


class Language(NamedTuple):
    """A language that manifests are made from. A file is in it if it has both the name and the text."""

    title: str
    names: str  # globs
    text: str  # a regular expression
    command: str = ""  # what renders the file {}
    is_plain: bool = False  # Only its name keeps it from being read.


_KIND = r"""(?m:^[ \t{-]*["']?kind["']?[ \t]*:)"""
_HELMFILE = "helmfile -f {} template"
_LANGUAGES = (
    Language("a helmfile", "helmfile*.y*ml helmfile*.gotmpl", r"(?m)^(releases|helmfiles):", _HELMFILE),
    Language(
        "a helmfile", "*.yaml *.yml *.gotmpl", r"(?ms)\A(?=.*^releases:)(?!.*^kind:).*\bchart:", _HELMFILE
    ),
    Language("a bundle of Fleet's", "fleet.y*ml", r"(?m)^(helm|kustomize|targetCustomizations):"),
    Language("Skaffold's settings", "*.yaml *.yml", r"(?m)^apiVersion: *skaffold/", "skaffold render -f {}"),
    Language("a packaged Helm chart", "*.tgz", r"/Chart\.yaml\0", "helm template {}"),
    Language(
        "a ytt template", "*.yaml *.yml", r"(?m)^ *#@ ?(load\(|if |for |def |overlay/)|: #@ ", "ytt -f {}"
    ),
    Language("Jsonnet", "*.jsonnet", "", "jsonnet {}"),
    Language("a Jsonnet library", "*.libsonnet", r"\bkind:|\.new\("),
    Language("CUE", "*.cue", _KIND, "cue export {}"),
    Language("a Jinja template", "*.j2 *.jinja *.jinja2", _KIND, "jinja2 {}"),
    Language("a Go template", "*.gotmpl", _KIND, "gomplate -f {}"),
    Language("a Go template", "*.tpl *.tmpl", rf"(?s)\A(?=.*\{{\{{).*{_KIND}", "gomplate -f {}"),
    Language("a template", "*.erb *.mustache *.hbs *.tftpl", _KIND),
    Language("a template", "*.tpl *.tmpl *.template *.envsubst", _KIND, "envsubst < {}"),
    Language("a manifest under another suffix", "*.yaml.* *.yml.* *.json.*", _KIND, "cat {}", is_plain=True),
    Language(
        "Terraform that deploys to Kubernetes",
        "*.tf",
        r'resource "(helm_release|kube\w+_(manifest|deployment|stateful_set|daemon_?set|\w*job|pod)(_v1)?)"',
    ),
)


def languages_for(name: str) -> list[Language]:
    return [each for each in _LANGUAGES if any(fnmatch(name.lower(), glob) for glob in each.names.split())]


def shell_word(path: Path) -> str:
    """Returns a path as one word of a command, which no tool can take for a flag or for a URL."""
    is_ambiguous = path != STDIN and re.match(r"-|[^/]*[:@]|[^./][^/]*\.[^/]*/", str(path))
    return shlex.quote(f"./{path}" if is_ambiguous else str(path))


def unfilled(data: Json, parameters: Collection[str] = ()) -> Iterator[str]:
    """Yields each placeholder that stands where an object gives its memory, its heap or its count.

    A container's shell fills in `${NAME}` too, so those in a script or of a declared variable are passed
    over, unless they are among a Template's `parameters`.
    """
    texts = dict(texts_in({key: data.get(key) for key in ("spec", "data", "stringData")}))
    declared = {text for path, text in texts.items() if path[-3:-2] == ("env",) and path[-1] == "name"}
    javas = {path[:-2] for path, text in texts.items() if _is_argument(path) and _JAVA.search(text)}
    for path, text in texts.items():
        if path[0] == "spec":
            variable = texts.get((*path[:-1], "name"), "") if path[-3:-2] == ("env",) else ""
        else:  # A key with a dot is a file's name.
            variable = "" if "." in str(path[-1]) else str(path[-1])
        is_options = _HEAP_VARIABLE.search(variable)
        for found in _PLACEHOLDER.finditer(text):
            name, before = found["name"], _text_before(found)
            if name in parameters:
                is_javas = is_options or (_is_argument(path) and path[:-2] in javas)
                is_heap = _HEAP_FLAG.search(before) or (is_javas and _OPTION_START.search(before))
            elif name and (name in declared or not (variable or text.startswith("-"))):
                is_heap = None
            else:
                is_heap = _HEAP_FLAG.search(before) or (None if before else is_options)
            if is_heap or (path[0] == "spec" and _is_size(str(path[-1]))):
                yield found[0]


def _text_before(found: re.Match[str]) -> str:
    """Returns enough of what precedes a placeholder to hold any flag of the heap."""
    return found.string[max(0, found.start() - 40) : found.start()]


def _is_size(key: str) -> bool:
    return key.lower().endswith("memory") or key in _COUNTS


def _is_argument(path: FieldPath) -> bool:
    return path[-2:-1] in (("command",), ("args",))


def substitution(data: Json) -> str:
    """Returns the program that fills in an object's variables. Only Flux's knows `${NAME:=default}`."""
    has_default = any(re.search(r"\$\{\w{1,200}:?[-=]", text) for _, text in texts_in(data))
    return "flux envsubst" if has_default else "envsubst"


def is_openshift_template(data: object) -> bool:
    """Says whether an object is an OpenShift Template. Other projects have kinds of that name."""
    match data:
        case {"kind": "Template", **rest}:
            return rest.get("apiVersion", "v1") in ("template.openshift.io/v1", "v1")
    return False


class _Parameter(View, frozen=True):
    name: str
    value: str | bool | int | float | None = None
    required: bool | None = None
    generate: str | None = None


class _TemplateView(View, frozen=True):
    parameters: tuple[_Parameter, ...] | None = None
    objects: list[Any] | None = None


class OpenShiftTemplate:
    """A Template's objects as `oc process` would give them.

    A parameter with no value stays as written if it must be given, or stands where nothing can be empty.
    """

    def __init__(self, document: Document) -> None:
        """Raises a ValueError or a msgspec.ValidationError if the Template cannot be read."""
        view = msgspec.convert(document.data, _TemplateView)
        given = {each.name: each for each in view.parameters or ()}
        self.missing = {name for name, each in given.items() if each.value in (None, "")}
        self._optional = {name for name in self.missing if not (given[name].required or given[name].generate)}
        self._required = [name for name in given if name in self.missing and given[name].required]
        self._values = {
            name: _as_text(each.value) for name, each in given.items() if name not in self.missing
        }
        self._room = MAX_BYTES
        self.objects = [
            document.part(("objects", index), self._filled(each))
            for index, each in enumerate(view.objects or ())
        ]
        self._blanks_by_name = {
            name: list(unfilled(each.data, self.missing))
            for each in self.objects
            if (name := _settings_name(each.data))
        }

    def blanks(self, data: Json) -> list[str]:
        """Returns what an object's memory, heap or count lacks, also by way of the Template's ConfigMaps."""
        used = (self._blanks_by_name.get(name, ())[:1] for name in settings_named_in(data))
        return [*unfilled(data, self.missing), *(blank for each in used for blank in each)]

    def left_in(self, data: Any) -> list[str]:
        """Returns each parameter that is still without a value anywhere in an object."""
        found = (each for _, text in texts_in(data) for each in _PARAMETER.finditer(text))
        return [each[0] for each in found if (each[1] or each[2]) in self.missing]

    def command(self, file: Path, placeholders: Collection[str]) -> str:
        """Returns what renders the Template's file, with a blank for each parameter that must be given."""
        needed = sorted(self.missing.intersection(re.findall(r"\w+", " ".join(placeholders))))
        blanks = (f" -p {shlex.quote(name)}=VALUE" for name in dict.fromkeys(needed + self._required))
        return f"oc process --local -f {shell_word(file)}{''.join(blanks)}"

    def _filled(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self._text(name): self._filled(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        if not isinstance(value, str):
            return value
        whole = _PARAMETER.fullmatch(value)
        is_typed = bool(whole and whole[1] and key != "value")
        text = self._text(value, may_be_empty=not (is_typed or _is_size(key)))
        if is_typed or (whole and key in _COUNTS):
            try:
                return json.loads(text)
            except ValueError:
                return text
        return text

    def _text(self, text: str, *, may_be_empty: bool = False) -> str:
        return _PARAMETER.sub(lambda each: self._value(each, may_be_empty=may_be_empty), text)

    def _value(self, reference: re.Match[str], *, may_be_empty: bool) -> str:
        name = reference[1] or reference[2]
        if may_be_empty and name in self._optional:
            return reference[0] if _HEAP_FLAG.search(_text_before(reference)) else ""
        value = self._values.get(name, reference[0])
        self._room -= len(value)
        if self._room < 0:
            raise ValueError(f"parameters such as {quoted(name)} expand to over {MAX_BYTES >> 20} MiB")
        return value


def _settings_name(data: Any) -> str:
    match data:
        case {"kind": "ConfigMap" | "Secret", "metadata": {"name": str(name)}}:
            return name
    return ""


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
