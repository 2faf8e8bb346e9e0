"""Turns the bytes of a review into the bytes of its reply, for pods and for the policy."""

import logging
import traceback

import msgspec
from msgspec import Struct

from webhook.budget import REVIEW_POD_BYTES, OverBudget
from webhook.documents.jsonrepair import repaired
from webhook.formats import contract
from webhook.kube import review
from webhook.kube.facts import Facts
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import Metadata
from webhook.policy import Policy, PolicyError
from webhook.policy.load import files_in, parse_files, unread_entries
from webhook.policy.teams import parse_team_files
from webhook.process.timeshare import TimeShare
from webhook.shaping import Decision, Reason, decide, patch
from webhook.shaping.decision import left_alone
from webhook.shaping.room import Grants

log = logging.getLogger(__name__)

_MOST_ERRORS = 20
_MOST_BRACKETS = 50_000  # Repairing a review takes a step for each, while other reviews wait.
_SMALL_BYTES = 32 * 1024
_IGNORED = Decision(outcome="ignored")


class Answer(Struct, gc=False):
    """The reply to a review, with what the log and the metrics say of it."""

    reply: bytes
    decision: Decision
    uid: str
    namespace: str
    pod: str = ""
    patch_bytes: int = 0
    metadata: Metadata | None = None  # that of a changed pod, whose workload is named once it has its reply
    is_dry_run: bool = False


def admit(body: bytes, policy: Policy, facts: Facts, grants: Grants | None = None) -> Answer:
    """Answers the review of a pod. Whatever goes wrong in shaping it, the pod is admitted.

    It raises NotAReviewError for a body that is no review, and nothing else.
    """
    try:
        request = review.decode_pod_review(body)
        if (
            request is None
            and len(body) <= REVIEW_POD_BYTES
            and sum(map(body.count, b"[]{}")) <= _MOST_BRACKETS
        ):
            request = review.decode_pod_review(body := repaired(body))
    except OverBudget as error:
        return _unread(review.decode_review(body), Reason.TOO_LARGE, str(error))
    if request is None:
        other = review.decode_review(body)
        cause = review.why_unreadable(other) if other.creates_pod else ""
        return _unread(other, Reason.UNREADABLE, f"it cannot be read: {cause}")
    pod = request.object
    name = pod.metadata.name or pod.metadata.generate_name
    if request.dry_run and contract.PROBE in (pod.metadata.annotations or ()):
        echo = patch.add(patch.child("/metadata/annotations", contract.PROBE), policy.hash)
        return _answer(Decision(patch=(echo,), outcome="ignored"), request.uid, request.namespace, name)
    try:
        grants, is_small = grants or Grants(), len(body) <= _SMALL_BYTES
        decision = decide(
            pod, policy, facts, namespace=request.namespace, uid=request.uid, grants=grants, is_small=is_small
        )
        if decision.claim and not (request.dry_run or decision.denial):
            grants.add(decision.claim, request.namespace, facts)
        answer = _answer(decision, request.uid, request.namespace, name)
        if decision.patch:
            answer.metadata = pod.metadata
        answer.is_dry_run = request.dry_run is True
        return answer
    except Exception as error:
        # The error's message is left out, as it could quote the pod's environment.
        fields = {"error": type(error).__name__, "stack": traceback.format_tb(error.__traceback__, limit=-8)}
        log.error("internal error while shaping a pod", extra={"fields": fields})
        decision = left_alone(Reason.INTERNAL_ERROR, "podshaper hit an internal error; see its log")
        return _answer(decision, request.uid, request.namespace, name)


def _unread(request: review.AnyRequest, reason: Reason, why: str) -> Answer:
    """Admits an object that is not decoded, with a warning if it is a new pod."""
    decision = left_alone(reason, why) if request.creates_pod else _IGNORED
    return _answer(decision, request.uid, request.namespace)


def _answer(decision: Decision, uid: str, namespace: str, pod: str = "") -> Answer:
    if decision.denial:
        return Answer(review.deny(uid, decision.denial), decision, uid, namespace, pod)
    encoded, warnings = decision.encoded_patch, decision.warnings
    reply = review.allow(uid, encoded or None, [*map(str, warnings)] if warnings else ())
    return Answer(reply, decision, uid, namespace, pod, len(encoded))


def validate(
    body: bytes,
    namespace: str,
    name: str | None,
    central: Policy | None = None,
    time: TimeShare | None = None,
) -> bytes:
    """Answers the validating webhook, which makes `kubectl apply` of a broken policy fail with its cause.

    It judges the ConfigMap of that name, and those of teams if it is given the `central` policy. It allows
    all else, and whatever comes from a team that has used up its share of `time`. It raises NotAReviewError.
    """
    request, time = review.decode_review(body), time or TimeShare(0)
    team = request.namespace[:63]
    if team != namespace and not time.allows(team):
        return review.allow(request.uid, warnings=["this is not checked now, as it was sent too often"])
    with time.charging(team):
        try:
            review.check_values(body)
        except OverBudget as error:
            return review.allow(request.uid, warnings=[f"this is not checked: {error}"])
        return _validate(request, namespace, name, central)


def _validate(request: review.AnyRequest, namespace: str, name: str | None, central: Policy | None) -> bytes:
    try:
        found = msgspec.json.decode(request.object, type=ConfigMap)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return review.allow(request.uid)
    is_central = request.namespace == namespace
    expected = (is_central and name) or contract.POLICY_CONFIG_MAP
    if (request.kind.kind, found.metadata.name) != ("ConfigMap", expected) or not (is_central or central):
        return review.allow(request.uid)
    if central and not (is_central or central.lets_add_rules(request.namespace)):
        unread = "this ConfigMap is not read: the central policy's teamPolicies do not name its namespace"
        return review.allow(request.uid, warnings=[unread])
    entries = found.entries()
    if not (files := files_in(entries)):
        return review.deny(request.uid, f"the ConfigMap has no entry {contract.POLICY_KEY}")
    try:
        parse_files(files) if is_central else parse_team_files(files, central, request.namespace)
    except PolicyError as error:
        return review.deny(request.uid, "\n".join(["the policy is not valid:", *error.lines[:_MOST_ERRORS]]))
    return review.allow(request.uid, warnings=list(unread_entries(entries).values()))
