"""An object as its file has it, and whether it is deployed that way."""

from pathlib import Path
from typing import NamedTuple

from webhook.documents.files import STDIN, Document
from webhook.kube import paths
from webhook.kube.names import quoted
from webhook.offline.kinds import UnseenPods
from webhook.offline.stored import is_stored
from webhook.offline.templates import OpenShiftTemplate, is_openshift_template, shell_word, unfilled


class WrittenObject(NamedTuple):
    """What is meant as a Kubernetes object, and where it was found."""

    document: Document
    file: Path = STDIN
    origin: str = ""  # its file, by way of any kustomization; empty if that is the only file
    namespace: str = ""  # the one that a kustomization puts it in
    is_unlisted: bool = False  # Its file lies beside a kustomization that does not list it.
    template: OpenShiftTemplate | None = None  # the one that it is a part of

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
        if self.template or not is_openshift_template(self.document.data):
            return None
        template = OpenShiftTemplate(self.document)
        return [self._replace(document=each, template=template) for each in template.objects]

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
            cause = "the kustomization beside its file does not list that file"
            return UnseenPods(cause, True, f"cat {shell_word(self.file)}")
        if is_stored(data) or not (blanks := list(unfilled(data, template.missing if template else ()))):
            return None
        cause = f"its memory or its count rests on {quoted(blanks[0])}, which has no value here"
        if template:
            return UnseenPods(cause, True, template.command(self.file, blanks))
        is_envsubst = blanks[0].startswith("$") and self.file != STDIN
        return UnseenPods(cause, True, f"envsubst < {shell_word(self.file)}" if is_envsubst else "")
