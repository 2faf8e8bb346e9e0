"""Holds a shaped pod against what is left of its quotas and the nodes.

What is left changes with every pod, so the steps of shaping do not see it, and their results can be reused.
They give a `Claim`. Only where that does not fit is the pod shaped again, with the `Room` that it may take.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from webhook.budget import BoundedDict
from webhook.formats.digest import FreeRoom
from webhook.kube.facts import Facts
from webhook.kube.nodes import MOST_LISTED
from webhook.kube.quantity import LARGEST, MIB, ceil_mib
from webhook.kube.quota import ResourceQuota
from webhook.kube.resources import Amounts, PodRequests
from webhook.notes import Reason

QUOTA_SECONDS = 2  # A pod shows in a quota's status within this time, or was not created.
NODE_SECONDS = 5  # It takes longer to be scheduled, and then to show in the digest.

_KEPT_FREE = 5  # A raise leaves this part of a quota to other pods: a fifth.
_MOST_ACCOUNTS = 4096
_MOST_GRANTS = 64


class Charge(NamedTuple):
    """What one quota counts of a pod, for one resource."""

    quota: str
    resource: str
    hard: int
    amount: int


class Claim(Struct, frozen=True, gc=False):
    """What a shaped pod takes of its quotas and of a node. Sizes are those of the whole pod, in bytes."""

    came: Amounts  # what it would have without podshaper
    now: Amounts  # On a second pass, this is what the first gave it.
    after: Amounts
    requests: PodRequests  # those of `after`, with a RuntimeClass's overhead
    charges: tuple[tuple[Charge, int], ...]  # each with what would be charged without podshaper
    pools: tuple[int, ...] = ()  # the places, in the summary, of the pools that it may use
    largest: int = 0  # the most that it could have on an empty node; zero if that is not known
    addable: int = 0  # the most that it could have on a node that an autoscaler would add
    own_nodes: tuple[str, ...] = ()  # the only nodes that it can run on, if it names them
    is_confined: bool = False  # It can use only some nodes of those pools, and we cannot tell which.
    pinned: tuple[str, ...] = ()  # the nodes that the policy binds it to
    has_siblings: bool = False  # It has an owner, which may be making more like it.
    is_urgent: bool = False  # It would not run as it came, so it may take all that is left.
    is_counted: bool = False  # An earlier pass has counted `now`.
    raised_cpu: int = 0  # the part of its CPU request that is beyond its owner's
    added_cpu: int = 0  # what this pass adds to that request
    most_cpu: int = LARGEST  # These two are to CPU what `largest` and `addable` are to memory.
    addable_cpu: int = LARGEST


class Room(Struct, frozen=True, gc=False, omit_defaults=True):
    """The most memory that a whole pod may request and have as its limit, and why."""

    request: int = LARGEST
    limit: int = LARGEST
    reason: Reason = Reason.NO_ROOM
    cause: str = ""
    full: tuple[str, ...] = ()  # the policy's nodes that cannot take it now
    cpu: int = LARGEST  # the most CPU that it may request beyond its owner's
    cpu_cause: str = ""

    def excess(self, total: Amounts) -> int:
        return max(0, total.request - self.request, total.limit - self.limit)


ANY_ROOM = Room()


class _Account:
    """The grants against one quota's resource, or some nodes, that a watch has yet to show."""

    def __init__(self, used: int) -> None:
        self.used = used
        self.total = 0
        self.grants: deque[tuple[float, int]] = deque()  # when each lapses, and its amount

    def settle(self, used: int, now: float) -> None:
        """Drops the grants that have lapsed, and then as much as the use has grown by."""
        shown, self.used = max(0, used - self.used), used
        while self.grants and (shown or self.grants[0][0] <= now):
            until, amount = self.grants.popleft()
            self.total -= amount
            if until > now and (shown := shown - amount) < 0:
                self.grants.appendleft((until, -shown))
                self.total -= shown
                return

    def add(self, amount: int, until: float) -> None:
        self.total += amount
        merged = self.grants.pop()[1] if len(self.grants) >= _MOST_GRANTS else 0
        self.grants.append((until, merged + amount))


class Grants:
    """What one process has just granted. A burst of pods outruns the watches that would show that.

    A process cannot see the others' grants, so it takes each of the `processes` to have made as many.
    """

    def __init__(self, clock: Callable[[], float] = lambda: 0, processes: int = 1) -> None:
        self.processes = processes
        self._clock = clock
        self._accounts = BoundedDict[Hashable, _Account](_MOST_ACCOUNTS)

    def pending(self, key: Hashable, used: int) -> int:
        """Returns how much more than `used` may have been granted under a key."""
        if not (account := self._accounts.get(key)):
            return 0
        account.settle(used, self._clock())
        return account.total * self.processes

    def add(self, claim: Claim, namespace: str, facts: Facts) -> None:
        """Counts a pod that is being admitted, unless a quota is about to refuse it.

        Its owner will try again, and the try that fits must not find its room taken by those that did not.
        """
        memory = claim.after.request - claim.now.request if claim.is_counted else claim.requests.memory
        charges = _in_use(claim, namespace, facts)
        if any(each.amount and used + each.amount > each.hard for each, _, used in charges):
            return
        for (quota, resource, _, amount), _, used in charges:
            amount = _growth(claim, resource) if claim.is_counted else amount
            self._enter((namespace, quota, resource), used, amount, QUOTA_SECONDS)
        if free := _free_room(facts):
            for name in claim.pinned or claim.own_nodes:
                if name in free.named:
                    self._enter(name, -free.named[name][0], ceil_mib(memory), NODE_SECONDS)
            if claim.pools:
                self._enter(claim.pools, -_total(claim, free), ceil_mib(memory), NODE_SECONDS)
            if claim.pools and claim.raised_cpu:
                cpu = claim.added_cpu if claim.is_counted else claim.requests.cpu
                self._enter((claim.pools, "cpu"), -_listed_cpu(claim, free), cpu, NODE_SECONDS)

    def _enter(self, key: Hashable, used: int, amount: int, seconds: float) -> None:
        if amount <= 0:
            return
        now, account = self._clock(), self._accounts.pop(key, None) or _Account(used)
        account.settle(used, now)
        account.add(amount, now + seconds)
        self._accounts[key] = account


def room_for(claim: Claim, room: Room, namespace: str, facts: Facts, grants: Grants | None) -> Room:
    """Returns `room` itself if a claim fits, and else a narrower one.

    Without `grants`, the claim is held only against the size of the nodes, and not against what is in use.
    """
    free = _free_room(facts) if grants else None
    # CPU gives way first: with less of it a pod is at worst slower, and with less memory it may be killed.
    if claim.raised_cpu and grants:
        most, cause = min(_cpu_rooms(claim, namespace, facts, grants))
        if most < claim.raised_cpu:
            return replace(room, cpu=max(0, most), cpu_cause=cause)
    if grants and free and claim.pinned:
        full = [name for name in claim.pinned if not _has_room_on(name, claim, free, grants)]
        if full:
            return replace(room, full=(*room.full, *full))
    if claim.after.request <= claim.came.request and claim.after.limit <= claim.came.limit:
        return room
    narrower = list(_quota_rooms(claim, namespace, facts, grants)) if grants and claim.charges else []
    if claim.largest and claim.after.request > claim.came.request:
        narrower += _node_rooms(claim, free, grants)
    if not narrower:
        return room
    request, limit = (min(getattr(each, side) for each in (room, *narrower)) for side in ("request", "limit"))
    if (request, limit) == (room.request, room.limit):
        return room
    tightest = max(narrower, key=lambda each: each.excess(claim.after))
    return replace(room, request=request, limit=limit, reason=tightest.reason, cause=tightest.cause)


def _in_use(claim: Claim, namespace: str, facts: Facts) -> list[tuple[Charge, int, int]]:
    """Returns each charge whose quota has a status, with what it would be unraised and what is used."""
    quotas = facts.of(ResourceQuota, namespace)
    return [
        (each, unraised, used)
        for each, unraised in claim.charges
        if each.quota in quotas and (used := quotas[each.quota].used.get(each.resource)) is not None
    ]


def _spare(claim: Claim, charge: Charge, unraised: int, used: int, pending: int, processes: int) -> int:
    """Returns the most of a quota's resource that a raised pod may take."""
    spare = charge.hard - used - pending
    if (charge.resource.endswith(".memory") and not claim.is_urgent) or _is_cpu_raise(claim, charge):
        spare -= max(unraised, charge.hard // _KEPT_FREE)
        spare //= processes if claim.has_siblings else 1  # Each may be raising one just now.
    if claim.is_counted:  # What the first pass gave stays for as long as the quota would take it.
        spare = max(spare, min(charge.amount - _growth(claim, charge.resource), charge.hard - used))
    return spare


def _is_cpu_raise(claim: Claim, charge: Charge) -> bool:
    return charge.resource == "requests.cpu" and claim.raised_cpu > 0


def _cpu_rooms(claim: Claim, namespace: str, facts: Facts, grants: Grants) -> Iterator[tuple[int, str]]:
    """Yields the most by which each quota and the nodes let a pod's CPU be raised, each with its name."""
    wanted, free = claim.requests.cpu, _free_room(facts)
    own, is_best_effort = wanted - claim.raised_cpu, not claim.after.larger and wanted == claim.raised_cpu
    for charge, unraised, used in _in_use(claim, namespace, facts):
        pending = grants.pending((namespace, charge.quota, charge.resource), used)
        lack = charge.amount - _spare(claim, charge, unraised, used, pending, grants.processes)
        if lack > 0 and (_is_cpu_raise(claim, charge) or (is_best_effort and charge.amount > unraised)):
            most = claim.raised_cpu - lack if _is_cpu_raise(claim, charge) else 0
            yield most, f"what is left of ResourceQuota {charge.quota}"
    yield claim.most_cpu - own, "the largest node that it may use"
    if free and claim.pools and wanted > claim.addable_cpu:
        vacant, kept = _vacant_cpu(claim, free), own * claim.has_siblings  # for the next one
        most = vacant - kept - grants.pending((claim.pools, "cpu"), -_listed_cpu(claim, free))
        if claim.is_counted:
            most = max(most, min(wanted - claim.added_cpu, vacant))
        yield max(most, claim.addable_cpu) - own, "the room that its nodes have now"


def _vacant_cpu(claim: Claim, free: FreeRoom) -> int:
    """Returns the most CPU that is sure to be free on a node that has the pod's memory free too."""
    listed, size = [free.pools[each].nodes for each in claim.pools], ceil_mib(claim.requests.memory)
    nodes = [node for each in listed for node in each]
    if claim.own_nodes and all(name in free.named for name in claim.own_nodes):
        nodes = [free.named[name] for name in claim.own_nodes]
    elif claim.is_confined:
        return min((cpu for _, cpu in nodes), default=0) if max(map(len, listed)) < MOST_LISTED else 0
    return max((cpu for memory, cpu in nodes if memory >= size), default=0)


def _listed_cpu(claim: Claim, free: FreeRoom) -> int:
    return sum(cpu for each in claim.pools for _, cpu in free.pools[each].nodes)


def _quota_rooms(claim: Claim, namespace: str, facts: Facts, grants: Grants) -> Iterator[Room]:
    """Yields the room under each quota that a raise would fill, or leave with too little for other pods."""
    charges = _in_use(claim, namespace, facts)
    # A replacement often comes just before the quota lets go of the killed pod, and would then be admitted
    # unraised. If its whole raise does not fit, its owner tries again, and by then the status is current.
    is_retried = claim.is_urgent and claim.has_siblings
    if is_retried and any(unraised and used + unraised > each.hard for each, unraised, used in charges):
        return
    for charge, unraised, used in charges:
        name, resource, _, amount = charge
        if amount <= unraised:
            continue
        pending = grants.pending((namespace, name, resource), used)
        if amount <= (spare := _spare(claim, charge, unraised, used, pending, grants.processes)):
            continue
        cause = f"ResourceQuota {name} would have too little {resource} left"
        if not resource.endswith(".memory"):
            yield Room(claim.came.request, claim.came.limit, Reason.QUOTA, cause)
        elif resource == "requests.memory":
            request = _less(claim.after.request, amount - spare, claim.came.request)
            yield Room(request, LARGEST, Reason.QUOTA, cause)
        else:
            limit = _less(claim.after.limit, amount - spare, claim.came.limit)
            yield Room(LARGEST, limit, Reason.QUOTA, cause)


def _node_rooms(claim: Claim, free: FreeRoom | None, grants: Grants | None) -> Iterator[Room]:
    """Yields the room on the nodes, if a raise would leave the pod without one."""
    wanted = claim.requests.memory
    unraised = wanted - claim.after.request + claim.came.request
    if unraised > claim.largest:  # It waits for another kind of node in any case.
        return
    most = claim.largest
    if free and grants and wanted > claim.addable:
        vacant = _vacant(claim, free, grants, unraised)
        if claim.is_counted:
            vacant = max(vacant, min(wanted - _growth(claim, "requests.memory"), _vacant(claim, free)))
        # A pod that would only be killed again may as well wait at the size that it needs.
        if not (claim.is_urgent and vacant < unraised):
            most = min(most, max(vacant, claim.addable))
    if wanted > most:
        is_too_large = wanted > claim.largest
        lack = "is large enough" if is_too_large else "is known to have room now"
        cause = f"no node that it may use {lack}"
        advice = "" if claim.is_confined else "; list any that an autoscaler would add in capacity.nodeShapes"
        request = _less(claim.after.request, wanted - most, claim.came.request)
        yield Room(request, LARGEST, Reason.NEVER_FITS if is_too_large else Reason.NO_ROOM, cause + advice)


def _vacant(claim: Claim, free: FreeRoom, grants: Grants | None = None, unraised: int = 0) -> int:
    """Returns the most bytes, up to what it wants, that the pod could request and still get a node now."""
    if claim.own_nodes and all(name in free.named for name in claim.own_nodes):
        return max(_free_on(name, free, grants) for name in claim.own_nodes)
    pools, total = [free.pools[each] for each in claim.pools], _total(claim, free)
    pending = grants.pending(claim.pools, -total) if grants else 0
    if claim.is_confined:
        least = (min(each.nodes)[0] if 0 < len(each.nodes) < MOST_LISTED else 0 for each in pools)
        return (min(least, default=0) - pending) * MIB
    size = ceil_mib(claim.requests.memory)
    kept = ceil_mib(unraised) if claim.has_siblings and not claim.is_urgent else 0  # for the next one
    roomiest, usable = 0, sum(each.rest for each in pools)
    for memory, cpu in (node for each in pools for node in each.nodes):
        if cpu >= claim.requests.cpu:
            roomiest, usable = max(roomiest, memory), usable + memory - memory % size
            if roomiest >= size and usable - pending >= size:
                break
    else:
        size = min(size - 1, roomiest - pending)
    return min(size, total - pending - kept) * MIB


def _free_on(name: str, free: FreeRoom, grants: Grants | None) -> int:
    memory = free.named[name][0]
    return (memory - (grants.pending(name, -memory) if grants else 0)) * MIB


def _has_room_on(name: str, claim: Claim, free: FreeRoom, grants: Grants) -> bool:
    if name not in free.named:
        return True
    return claim.requests.memory <= _free_on(name, free, grants) and claim.requests.cpu <= free.named[name][1]


def _free_room(facts: Facts) -> FreeRoom | None:
    free, nodes = facts.free_room, facts.nodes
    is_current = facts.controller_is_live and free and nodes and len(free.pools) == len(nodes.pools)
    return free if is_current else None


def _total(claim: Claim, free: FreeRoom) -> int:
    return sum([free.pools[each].total for each in claim.pools])


def _growth(claim: Claim, resource: str) -> int:
    """Returns how much of a quota's resource this pass adds to the pod."""
    if resource == "requests.cpu":
        return claim.added_cpu
    if resource == "requests.memory":
        return claim.after.request - claim.now.request
    return claim.after.limit - claim.now.limit if resource == "limits.memory" else 0


def _less(size: int, excess: int, least: int) -> int:
    return max(least, size - ceil_mib(excess) * MIB)
