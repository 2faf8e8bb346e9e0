"""The one function behind the webhook, the controller's Events and every command."""

import zlib
from functools import partial

from msgspec.structs import replace

from webhook.budget import REVIEW_STEPS, Budget, OverBudget
from webhook.engines.workload import operator_of
from webhook.formats import batch, contract
from webhook.formats.digest import NodeSummary
from webhook.kube.facts import Facts
from webhook.kube.pod import Pod
from webhook.notes import Note, Reason
from webhook.policy import Policy
from webhook.policy.conditions import Target
from webhook.policy.matching import Candidate
from webhook.shaping.batch.prepare import batch_job
from webhook.shaping.decision import Decision, left_alone
from webhook.shaping.input import PodInput, input_of, pay_for_pod
from webhook.shaping.placement.pinning import pin_ops
from webhook.shaping.remembered import Remembered
from webhook.shaping.room import ANY_ROOM, Grants, Room, room_for
from webhook.shaping.steps import SharedDecision, shape

_NO_RULES = Decision()
_MIRROR = Decision(notes=(Note("kept", Reason.MIRROR, "a mirror pod only reflects a file on its node"),))
_NO_CONTAINERS = Decision(notes=(Note("kept", Reason.NO_CONTAINERS, "the pod has no containers"),))

_TOO_COSTLY = (
    "it would take too long to shape, for its size or for the rules, quotas and nodes that bear on it"
)
_STEPS_A_NODE = 100
_FEW_CONTAINERS = 4

_decisions = Remembered[SharedDecision](4 << 20)
_NO_GRANTS = Grants()
_MOST_TRIES = 6  # A narrower room can change a pod's rules or its nodes, and with them the room that it has.


def decide(
    pod: Pod,
    policy: Policy,
    facts: Facts,
    *,
    namespace: str = "",
    uid: str = "",
    grants: Grants | None = _NO_GRANTS,
    is_small: bool = False,
) -> Decision:
    """Returns what to do with a pod that is being created. The same arguments always give the same result.

    `namespace` defaults to the pod's own. `uid` is the request's, and picks among several listed nodes.
    `grants` has what was granted too lately for the facts to show it. With None, the pod is taken to have
    its place in the quotas and on the nodes already, as a stored pod is. `is_small` spares the weighing of
    a pod that is known to be no more than a few dozen KiB.
    """
    name = namespace or pod.metadata.namespace
    policy = policy.for_namespace(name)
    is_stored = bool(pod.metadata.uid)
    try:
        with review_budget(policy):
            if not is_small or len(pod.containers) > _FEW_CONTAINERS:
                pay_for_pod(pod)
            decision = _decide(pod, policy, facts, name, uid, None if is_stored else grants)
    except OverBudget as error:
        decision = left_alone(Reason.TOO_LARGE, str(error))
    is_contested = facts.contested and (name, pod.metadata.name, operator_of(pod.metadata)) in facts.contested
    if is_contested and decision.patch and not is_stored:
        why = "its operator has deleted it and made it anew each time that it was changed"
        decision = left_alone(Reason.CONTESTED, why, decision.rules)
    if not policy.team_error:
        return decision
    warning = Note("warning", Reason.TEAM_POLICY, policy.team_error)
    return replace(decision, notes=(*decision.notes, warning), warnings=(*decision.warnings, warning))


def review_budget(policy: Policy) -> Budget:
    """Returns the steps that one pod may take. The nodes that the centre lists add to them."""
    return Budget(REVIEW_STEPS + _STEPS_A_NODE * policy.most_nodes, _TOO_COSTLY)


def _decide(pod: Pod, policy: Policy, facts: Facts, name: str, uid: str, grants: Grants | None) -> Decision:
    annotations = pod.metadata.annotations or ()
    if contract.MIRROR in annotations:
        return _MIRROR
    if not pod.spec.containers:
        return _NO_CONTAINERS
    candidates = policy.candidates(Target(pod, name, facts.namespace(name).labels))
    # With no rule of its own, a pod may still have our changes on it, or define a group that a rule places.
    has_groups = batch.YUNIKORN_GROUPS in annotations
    if not (candidates or has_groups or contract.POLICY in annotations):
        return _NO_RULES
    job = None
    if policy.has_batch or has_groups:
        job = batch_job(pod, name, policy, candidates, partial(_decide_on_member, policy, facts, name))
    shaped = input_of(pod, name, facts, policy, candidates, job)
    trial_room = shaped.room
    shared = _shape_once(shaped, policy, candidates, facts.nodes, trial_room)
    for _ in range(_MOST_TRIES) if shared.decision.claim else ():
        claims = (shared.decision.claim, shaped.room), (shared.trial_claim, trial_room)
        rooms = [room_for(claim, room, name, facts, grants) if claim else room for claim, room in claims]
        if rooms[0] is shaped.room and rooms[1] is trial_room:
            break
        shaped, trial_room = replace(shaped, room=rooms[0]), rooms[1]
        shared = _shape_once(shaped, policy, candidates, facts.nodes, trial_room)
    if not shared.nodes:
        return shared.decision
    node = shared.nodes[zlib.crc32(uid.encode()) % len(shared.nodes)]
    claim = shared.decision.claim and replace(shared.decision.claim, pinned=(node,))
    return replace(shared.decision, patch=shared.decision.patch + pin_ops(node), claim=claim)


def _decide_on_member(policy: Policy, facts: Facts, namespace: str, member: Pod) -> Decision:
    pay_for_pod(member)
    return _decide(member, policy, facts, namespace, "", None)


def _shape_once(
    pod: PodInput,
    policy: Policy,
    candidates: tuple[Candidate, ...],
    nodes: NodeSummary | None,
    trial_room: Room,
) -> SharedDecision:
    """Remembers `shape` under all of its arguments, so that the executors of one job are worked out once."""
    revision = nodes.revision if nodes else ""
    context = policy.hash, candidates, revision, trial_room is ANY_ROOM or trial_room
    return _decisions.get(context, pod, lambda: shape(pod, policy, candidates, nodes, trial_room))
