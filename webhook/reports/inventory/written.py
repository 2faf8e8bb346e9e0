"""An object as its file has it, and whether it is deployed that way."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from webhook.documents.files import STDIN, Document
from webhook.documents.objects import items_of
from webhook.kube import paths
from webhook.kube.names import quoted
from webhook.kube.pod import Json
from webhook.offline import templates
from webhook.offline.kinds import UnseenPods
from webhook.offline.stored import is_stored
from webhook.offline.templates import OpenShiftTemplate, shell_word, unfilled
from webhook.reports.inventory.surroundings import Origin


class WrittenObject(NamedTuple):
    """What is meant as a Kubernetes object, and where it was found."""

    document: Document
    file: Path = STDIN
    origin: str = ""  # its file, by way of any kustomization; empty if that is the only file
    namespace: str = ""  # the one that a kustomization puts it in
    overlay: str = ""  # the file of that kustomization
    is_unlisted: bool = False  # Its file lies beside or below a kustomization that does not list it.
    template: OpenShiftTemplate | None = None  # the one that it is a part of

    @property
    def source(self) -> Origin:
        return Origin(self.origin, self.overlay)

    def title(self, default_namespace: str = "") -> str:
        """Returns the words by which a report points at the object, however malformed it is."""
        document = self.document
        where = f"{document.source}:{document.tree.line}" if document.tree else document.source
        match document.data:
            case {"metadata": {"name": str(name)} as metadata}:
                namespace = metadata.get("namespace") or default_namespace
                name = f"{namespace}/{name}" if namespace else name
                return f"{document.data.get('kind') or 'the object'} {name} in {where}"
            case {"kind": str(kind)}:
                return f"{kind} in {where}"
        return f"an item in {where}"

    def parts(self) -> list["WrittenObject"] | None:
        """Returns the objects of an OpenShift Template, which count in its place, and None for any other."""
        if self.template or not templates.is_openshift_template(self.document.data):
            return None
        template = OpenShiftTemplate(self.document)
        objects = (each for listed in template.objects for each in objects_in(listed, is_expected=True))
        return [self._replace(document=each, template=template) for each in objects]

    def settle_in(self) -> None:
        """Puts the object in its kustomization's namespace, or raises an error if it is no object."""
        data = self.document.data
        if not isinstance(data, dict) or not isinstance(data.get("metadata", {}), dict):
            raise ValueError("expected a Kubernetes object")
        self.document.refuse_run_together()
        if self.namespace:
            key = "name" if data.get("kind") == paths.NAMESPACES.kind else "namespace"
            data["metadata"] = data.get("metadata", {}) | {key: self.namespace}

    def obstacle(self) -> UnseenPods | None:
        """Says why the object is not deployed as it is written, or returns None if it is."""
        data, template = self.document.data, self.template
        if self.is_unlisted:
            cause = "the kustomization beside or above its file does not list that file"
            return UnseenPods(cause, True, f"cat {shell_word(self.file)}")
        if is_stored(data) or not (blanks := template.blanks(data) if template else list(unfilled(data))):
            return None
        cause = f"its memory or its count rests on {quoted(blanks[0])}, which has no value here"
        if template:
            return UnseenPods(cause, True, template.command(self.file, blanks))
        is_variable = blanks[0].startswith("$") and self.file != STDIN
        return UnseenPods(
            cause, True, f"{templates.substitution(data)} < {shell_word(self.file)}" * is_variable
        )

    def excuse(self) -> UnseenPods | None:
        """Says why an object that cannot be read may be sound once it is rendered, or returns None."""
        if not (self.template and (blanks := self.template.left_in(self.document.data))):
            return None
        cause = f"it cannot be read while parameters such as {quoted(blanks[0])} have no value"
        return UnseenPods(cause, True, self.template.command(self.file, blanks))


def objects_in(document: Document, *, is_expected: bool) -> Iterator[Document]:
    """Yields what is meant as an object, also in lists. Where one `is_expected`, so is any stray value."""
    data = document.data
    if (items := items_of(data)) is None:
        if _looks_like_object(data) if isinstance(data, dict) else is_expected:
            yield document
        return
    if isinstance(data, dict):
        document.refuse_run_together()
        is_expected = is_expected or "kind" in data
    for at, item in items:
        yield from objects_in(document.part(at, item), is_expected=is_expected)


def _looks_like_object(data: Json) -> bool:
    """Tells an object, however mistyped, from a chart's values or another program's settings."""
    keys = {key.strip().lower() for key in data}
    match data:
        case {"spec": {"containers": _} | {"template": _}}:
            return True
    if "kind" in keys:
        return not keys.isdisjoint(("apiversion", "metadata", "spec", "objects", "request"))
    return keys >= {"apiversion", "metadata"}
