"""Says whether a pod's scheduling constraints can all hold at once, whatever nodes there are.

It finds contradictions only. Whether a suitable node exists today is for `kube.nodes` to say.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from webhook.budget import pay_for_json, spend
from webhook.kube.pod import Json, PodSpec
from webhook.kube.selectors import REQUIRED, TERM_PARTS, Expression, expressions, required_terms, satisfies

HOSTNAME = "kubernetes.io/hostname"

_NAME = "metadata.name/"  # This stands for the node's name. No label can have it as its key.


def is_satisfiable(spec: PodSpec, node: str = "") -> bool:
    """Says whether any node could meet the pod's constraints or, if one is named, a node of that name."""
    if not (spec.affinity or spec.os or spec.topology_spread_constraints or node):
        return True
    spend(4)
    common: dict[str, list[Expression]] = _by_key(_always_required(spec, node))
    if not all(_can_hold(each) for each in common.values() if each[1:]):  # One alone always can.
        return False

    def can_hold(term: Json) -> bool:
        own = _by_key(_node_requirements(term))  # An empty term matches no node.
        return bool(own) and all(_can_hold(each + common.get(key, [])) for key, each in own.items())

    terms = required_terms(spec.affinity)
    return (not terms or any(map(can_hold, terms))) and _can_be_near_and_apart(spec)


def _always_required(spec: PodSpec, node: str) -> Iterator[Expression]:
    """Yields what a node must meet, whichever term of the node affinity it goes by."""
    yield from ((key, "In", [value]) for key, value in (spec.node_selector or {}).items())
    if spec.os:  # The scheduler ignores this, but the kubelet fails a pod that is for another system.
        yield "kubernetes.io/os", "In", [spec.os.name]
    yield from ((key, "Exists", []) for key in topology_keys(spec))
    if node:  # A node's hostname label is nearly always its name, with or without the domain.
        yield _NAME, "In", [node]
        yield HOSTNAME, "In", [node, node.partition(".")[0]]


def constrained_labels(spec: PodSpec) -> set[str]:
    """Returns the labels of a node that the pod's selector or required affinity goes by."""
    required = (key for term in required_terms(spec.affinity) for key, _, _ in _node_requirements(term))
    return {*(spec.node_selector or ()), *required}


def allowed_values(spec: PodSpec, keys: Container[str]) -> list[str]:
    """Returns the values to which a pod's selector or affinity confines these labels, if every term does."""
    if selected := [value for key, value in (spec.node_selector or {}).items() if key in keys]:
        return selected[:1]
    terms = [
        next((values for key, how, values in _node_requirements(term) if key in keys and how == "In"), [])
        for term in required_terms(spec.affinity)
    ]
    spend(sum(map(len, terms)) // 8)
    return list(dict.fromkeys(value for each in terms for value in each)) if all(terms) else []


def named_nodes(spec: PodSpec) -> list[str]:
    """Returns the only nodes that a pod's selector or affinity allows, if they name them."""
    return allowed_values(spec, (_NAME, HOSTNAME))


def sole_node(spec: PodSpec) -> str:
    """Returns the only node that a pod's selector or affinity allows, if they name one."""
    return names[0] if len(names := named_nodes(spec)) == 1 else ""


def topology_keys(spec: PodSpec) -> set[str]:
    """Returns the labels that the scheduler wants of a node, for the pod's required affinity and spread."""
    spreads, near = spec.topology_spread_constraints or (), _pod_terms(spec, "podAffinity")
    spend((len(spreads) + len(near)) // 5)
    required = (each for each in spreads if each.get("whenUnsatisfiable") == "DoNotSchedule")
    return {term.get("topologyKey", "") for term in (*near, *required)}


def depends_on_other_pods(spec: PodSpec) -> bool:
    """Says whether the pod must be near other pods, apart from them, or evenly spread with them."""
    return bool(topology_keys(spec) or _pod_terms(spec, "podAntiAffinity"))


def keeps_off_own_kind(spec: PodSpec, labels: Mapping[str, str]) -> bool:
    """Says whether the pod's required anti-affinity keeps it off any node that has a pod like itself."""
    terms = (each for each in _pod_terms(spec, "podAntiAffinity") if each.get("topologyKey") == HOSTNAME)
    return any(
        all(satisfies(labels, *one) for one in _selects(each)) for each in terms if each.get("labelSelector")
    )


def repeats_a_spread(spec: PodSpec) -> bool:
    """Says whether two spread constraints have one key and one action, which the API server refuses."""
    spreads = spec.topology_spread_constraints or ()
    return len({(each.get("topologyKey"), each.get("whenUnsatisfiable")) for each in spreads}) < len(spreads)


def _node_requirements(term: Json) -> Iterator[Expression]:
    for part in TERM_PARTS:
        spend(1 + len(listed := term.get(part) or ()) // 2)
        for each in listed:
            key = _NAME if part == "matchFields" else each.get("key", "")
            yield key, each.get("operator", ""), each.get("values") or []


def _by_key(requirements: Iterable[Expression]) -> dict[str, list[Expression]]:
    found, listed = defaultdict(list), list(requirements)
    spend(len(listed) // 2)
    for each in listed:
        found[each[0]].append(each)
    return found


def _can_hold(requirements: list[Expression]) -> bool:
    """Says whether one label can meet all of these requirements on it, by some value or by its absence."""
    given, size = defaultdict(list), 0
    for _, operator, values in requirements:
        given[operator].append(values)
        size += 2 + len(values)
    spend(4 + size // 8)
    if "DoesNotExist" in given:
        return given.keys() <= {"DoesNotExist", "NotIn"}
    try:
        above = max((int(values[0][:20]) for values in given["Gt"]), default=None)
        below = min((int(values[0][:20]) for values in given["Lt"]), default=None)
    except (ValueError, IndexError):
        return False
    if not given["In"]:  # No label is negative, and a number that NotIn lists has other spellings.
        return below is None or max(0, -1 if above is None else above + 1) < below
    left = set.intersection(*map(set, given["In"])).difference(*given["NotIn"])
    bounds = [(how, [str(bound)]) for how, bound in (("Gt", above), ("Lt", below)) if bound is not None]
    spend(2 * len(left) * len(bounds))
    return any(all(satisfies({"": value}, "", *each) for each in bounds) for value in left)


def _pod_terms(spec: PodSpec, kind: str) -> list[Json]:
    return ((spec.affinity or {}).get(kind) or {}).get(REQUIRED) or []


def _selects(term: Json) -> list[Expression]:
    return expressions(term.get("labelSelector") or {})


def _can_be_near_and_apart(spec: PodSpec) -> bool:
    """Says whether the pod's required affinity and anti-affinity to other pods can both hold.

    The scheduler looks for one pod that matches all of the affinity's terms.
    """
    near, far = _pod_terms(spec, "podAffinity"), _pod_terms(spec, "podAntiAffinity")
    spend(len(near) * len(far))
    wanted = _by_key(each for term in near for each in _selects(term))
    if not all(_can_hold(each) for each in wanted.values() if each[1:]):
        return False

    def is_sure(key: str, operator: str, values: list[str]) -> bool:
        opposite = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
        return not _can_hold([*wanted.get(key, ()), (key, opposite.get(operator, ""), values)])

    def excludes(apart: Json, term: Json) -> bool:
        narrowing = "matchLabelKeys", "mismatchLabelKeys"
        alike = "namespaces", "namespaceSelector", *(narrowing if any(map(apart.get, narrowing)) else ())
        return (
            "labelSelector" in apart
            and term.get("topologyKey") in (apart.get("topologyKey"), HOSTNAME)
            and all(_are_equal(apart.get(key), term.get(key)) for key in alike)
            and all(is_sure(*each) for each in _selects(apart))
        )

    return not any(excludes(apart, term) for apart in far for term in near)


def _are_equal(one: object, other: object) -> bool:
    if one and other:
        pay_for_json(one)
    return one == other
