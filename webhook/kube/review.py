"""Decodes the AdmissionReviews that the API server sends, and encodes our replies."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from webhook.budget import REVIEW_POD_BYTES, REVIEW_VALUES, OverBudget, count_values
from webhook.kube.pod import Pod, View

API_VERSION = "admission.k8s.io/v1"

# The API server cuts every warning to this length once they total over the budget, and drops the rest.
_WARNING_LENGTH = 256
_WARNING_BUDGET = 4096


class NotAReviewError(ValueError):
    """The body is no AdmissionReview, so there is nobody to answer."""


class _Kind(View, frozen=True):
    group: str = ""
    kind: str = ""


class AnyRequest(View, frozen=True):
    uid: str
    object: Raw = Raw(b"null")
    kind: _Kind = _Kind()
    operation: str = ""
    sub_resource: str = ""
    namespace: str = ""
    dry_run: bool | None = None

    @property
    def creates_pod(self) -> bool:
        kind = self.kind
        return self.operation == "CREATE" and kind.kind == "Pod" and not (kind.group or self.sub_resource)


class _PodKind(View, frozen=True):
    kind: Literal["Pod"]
    group: Literal[""] = ""


class PodRequest(View, frozen=True):
    """A request to create a pod. No other request can be decoded as one."""

    uid: Annotated[str, Meta(min_length=1)]
    object: Pod
    kind: _PodKind
    operation: Literal["CREATE"]
    sub_resource: Literal[""] = ""
    namespace: str = ""
    dry_run: bool | None = None


class _PodReview(View, frozen=True):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: PodRequest


class _Review(View, frozen=True):
    api_version: str
    kind: str
    request: AnyRequest


_POD_REVIEW = msgspec.json.Decoder(_PodReview)
_ANY_REVIEW = msgspec.json.Decoder(_Review)
_UNDECODABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


def check_values(body: bytes) -> None:
    """Raises OverBudget if a review would take too much memory to decode."""
    if count_values(body, REVIEW_VALUES) > REVIEW_VALUES:
        raise OverBudget(f"it has over {REVIEW_VALUES:,} values")


def decode_pod_review(body: bytes) -> PodRequest | None:
    """Decodes a readable pod's creation in one pass, or returns None. It raises OverBudget."""
    if len(body) > REVIEW_VALUES:
        check_values(body)
    try:
        request = _POD_REVIEW.decode(body).request
    except _UNDECODABLE:
        return None
    if len(body) > REVIEW_POD_BYTES and len(_encode(request)) > REVIEW_POD_BYTES:
        raise OverBudget(f"it has over {REVIEW_POD_BYTES >> 20} MiB of text")
    return request


def decode_review(body: bytes) -> AnyRequest:
    """Decodes a review of any object, which stays JSON, or raises NotAReviewError."""
    try:
        review = _ANY_REVIEW.decode(body)
    except _UNDECODABLE as error:
        raise NotAReviewError(f"the body is not an AdmissionReview: {error}") from None
    if (review.api_version, review.kind) != (API_VERSION, "AdmissionReview"):
        raise NotAReviewError(f"the body must have apiVersion {API_VERSION} and kind AdmissionReview")
    if not review.request.uid:
        raise NotAReviewError("the AdmissionReview has an empty request.uid")
    return review.request


def why_unreadable(request: AnyRequest) -> str:
    """Says at which field a pod cannot be read. It names types and paths, never the pod's values."""
    try:
        msgspec.json.decode(request.object, type=Pod)
    except _UNDECODABLE as error:
        return str(error)
    return "it is nested too deeply"


class _Status(Struct, gc=False):
    code: int
    message: str


class _Response(Struct, gc=False, rename="camel", omit_defaults=True):
    uid: str
    allowed: bool
    patch_type: str | None = None
    patch: bytes | None = None  # encoded as base64
    warnings: Sequence[str] | None = None
    status: _Status | None = None


class _Reply(Struct, gc=False, rename="camel"):
    response: _Response
    api_version: str = API_VERSION
    kind: str = "AdmissionReview"


_encode = msgspec.json.Encoder().encode


def allow(uid: str, patch: bytes | None = None, warnings: Sequence[str] = ()) -> bytes:
    fitted = _fit(warnings) if warnings else None
    return _encode(_Reply(_Response(uid, True, "JSONPatch" if patch else None, patch, fitted)))


def deny(uid: str, message: str) -> bytes:
    return _encode(_Reply(_Response(uid, False, status=_Status(403, message))))


def _fit(warnings: Sequence[str]) -> list[str]:
    """Returns the warnings on a line each, cut to what the API server passes on."""
    lines = [" ".join(f"podshaper: {warning}".split()) for warning in warnings]
    if sum(map(len, lines)) <= _WARNING_BUDGET:
        return lines
    return [line[:_WARNING_LENGTH] for line in lines[: _WARNING_BUDGET // _WARNING_LENGTH]]
