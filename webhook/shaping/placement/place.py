"""Applies the `placement` section.

Whatever it adds must leave the pod's constraints satisfiable. Where a rule and the pod disagree, the pod's
own value wins.
"""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from webhook.formats import contract
from webhook.formats.digest import NodeSummary
from webhook.formats.placement import (
    SPREAD,
    PlacementRecord,
    list_name,
    node_constraints,
    read_record,
    requirements,
)
from webhook.kube.constraints import depends_on_other_pods, sole_node
from webhook.kube.names import quoted
from webhook.kube.pod import Json, PodSpec
from webhook.kube.selectors import required_terms
from webhook.notes import Notes, Reason
from webhook.policy.merge import MergedRules
from webhook.policy.scheduling import Affinity
from webhook.policy.schema import Placement, Tier
from webhook.shaping import patch
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput
from webhook.shaping.placement import pinning, tiers, zone
from webhook.shaping.placement.affinity import combine, with_affinity, with_volumes
from webhook.shaping.placement.second_pass import quota_objection, rules_by_size, take_back
from webhook.shaping.placement.stranding import why_stranded
from webhook.shaping.placement.tolerations import add_tolerations

_NO_AFFINITY = Affinity()


def place_pod(pod: PodInput, rules: MergedRules, draft: Draft, known: NodeSummary | None) -> None:
    """Adds the rules' placement to the draft. `known` has the cluster's nodes, if a controller has said."""
    annotation = pod.annotation(contract.PLACEMENT)
    if rules.placement is None and not (annotation or pod.is_pinned or pod.annotation(contract.TIERS)):
        return
    if pod.is_daemon:
        draft.keep(Reason.DAEMON, "not placed: a DaemonSet's pod belongs to one node")
        return
    placing = ((rule.name, rule.placement) for rule in rules.rules if rule.placement)
    add_tolerations([(name, each) for name, placement in placing for each in placement.tolerations], draft)
    placer = _Placer(pod, rules, rules.placement or Placement(), draft, known, read_record(annotation))
    changes = len(draft.said("changed"))
    placer.place()
    if len(draft.said("changed")) > changes and (annotation or placer.record != PlacementRecord(1)):
        placer.record.by_size = rules_by_size(rules)
        draft.annotations[contract.PLACEMENT] = str(placer.record)


@dataclass
class _Placer:
    """Adds one pod's constraints to its draft, and keeps the record of them."""

    pod: PodInput
    rules: MergedRules
    placement: Placement
    draft: Draft
    known: NodeSummary | None
    record: PlacementRecord

    def place(self) -> None:
        pod, placement, draft = self.pod, self.placement, self.draft
        was_placed = bool(pod.annotation(contract.PLACEMENT))
        has_outgrown = was_placed and self.record.by_size != rules_by_size(self.rules)
        if not pod.is_stored:
            self._judge_earlier_pass()
        # Whoever ruled out our nodeName may also have changed the pod so that our rule no longer matches it.
        was_unpinned = pod.is_pinned and not draft.spec.node_name and not has_outgrown
        nodes = placement.node_name or ((pod.spec.node_name,) if was_unpinned else ())

        conflicts = self._selector_conflicts()
        can_pin = not conflicts
        if draft.spec.node_name and pinning.keeps_own_node(
            pod, placement, self.rules, draft, can_pin=can_pin
        ):
            return
        self._add_selector(conflicts)
        affinity, spec = self._compatible_affinity()
        if nodes:
            is_contradicted = bool(conflicts) or affinity.node_affinity != placement.affinity.node_affinity
            nodes = self._nodes_to_pin_to(nodes, spec, is_contradicted)
        by_affinity = bool(nodes) and self._pins_by_affinity()
        pinned = f", which requires node {pinning.listing(nodes)}" if by_affinity else ""
        rule = self._rule("affinity") or self._rule("node_name")
        self._add_affinity(affinity, pinned, rule, nodes if by_affinity else ())
        self._add_spread()
        usable = self._add_tiers(is_pinned=bool(nodes))
        if placement.near_driver and pod.worker_of and not nodes:
            self._keep_near_driver(usable)
        if placement.pin_by != "affinity" and not self.record.pinned_with:  # An earlier pass found room.
            draft.pinned = nodes
        if nodes:
            self.record.pinned_with = node_constraints(self.record.without(draft.spec))
        if nodes and not by_affinity:  # `decide` picks one of them for each pod.
            draft.nodes = nodes
            draft.change(Reason.NODE, f"nodeName set: {pinning.listing(nodes)}", self._rule("node_name"), [])

    def _rule(self, *field: str) -> str:
        return self.rules.rule_of("placement", *field)

    def _why_stranded(self, before: PodSpec, after: PodSpec) -> str | None:
        return why_stranded(self.pod, before, after, self.known)

    def _judge_earlier_pass(self) -> None:
        pod, draft, earlier = self.pod, self.draft, self.record
        if pod.annotation(contract.PLACEMENT):
            self.record = take_back(pod, earlier, self.rules, draft, self.known)
        if not pod.is_pinned:
            return
        rule = self._rule("node_name")
        if self.record is not earlier:
            pinning.unpin(pod, "the placement is taken back", rule, draft)
        elif self._goes_by_other_pods():
            pinning.unpin(pod, "the pod has been given terms about other pods", rule, draft)
        else:
            pinning.unpin_if_unsuited(pod, rule, draft, self.known)

    def _goes_by_other_pods(self) -> bool:
        """Says whether the pod's own constraints depend on other pods, which only the scheduler can judge."""
        return depends_on_other_pods(self.record.without(self.draft.spec))

    def _selector_conflicts(self) -> dict[str, str]:
        """Returns the keys of the rule's nodeSelector that cannot be set, each with the cause."""
        pod, spec, conflicts = self.pod, self.draft.spec, {}
        own = spec.node_selector or {}
        for key, value in self.placement.node_selector.items():
            if own.get(key) == value:
                continue
            wider = replace(spec, node_selector=(spec.node_selector or {}) | {key: value})
            if pod.namespace_selector.get(key, value) != value:
                conflicts[key] = f"the namespace enforces {quoted(pod.namespace_selector[key])}"
            elif pod.runtime_selector and pod.runtime_selector.get(key, value) != value:
                conflicts[key] = f"the pod's RuntimeClass enforces {quoted(pod.runtime_selector[key])}"
            elif key in own and "nodeSelector" not in self.placement.override:
                conflicts[key] = f"the pod has its own value {quoted(own[key])}"
            elif key in own and pod.runtime_selector is None:
                conflicts[key] = f"the pod's value {quoted(own[key])} may be enforced by its RuntimeClass"
            elif cause := self._why_stranded(spec, wider):
                conflicts[key] = cause
            else:
                spec = wider
        return conflicts

    def _add_selector(self, conflicts: dict[str, str]) -> None:
        draft = self.draft
        for key, value in self.placement.node_selector.items():
            rule, so_far = self._rule("node_selector", key), draft.spec.node_selector
            own = (so_far or {}).get(key)
            if key in conflicts:
                draft.warn(Reason.CONFLICT, f"nodeSelector {key}={value} is not set: {conflicts[key]}", rule)
            elif own != value:
                text, allowing = f"nodeSelector set: {key}={value}", self._rule("override")
                if own is not None and allowing != rule:
                    text += f", over the pod's own as rule {allowing} allows"
                ops = patch.set_keys("/spec/nodeSelector", so_far, {key: value})
                draft.change(Reason.SELECTOR, text, rule, ops)
                draft.spec = replace(draft.spec, node_selector=(so_far or {}) | {key: value})
                if own is not None and own != self.record.selector.get(key):
                    self.record.replaced[key] = own
                self.record.selector[key] = value

    def _compatible_affinity(self) -> tuple[Affinity, PodSpec]:
        """Returns the parts of the rule's affinity that the pod can be given, and the spec that has them."""
        affinity, spec = self.placement.affinity, self.draft.spec
        for kind, name in zip(Affinity.__struct_fields__, Affinity.__struct_encode_fields__, strict=True):
            if (part := getattr(affinity, kind)) is None:
                continue
            wider = with_affinity(spec, Affinity(**{kind: part}))
            rule = self._rule("affinity", kind)
            if cause := self._why_stranded(spec, wider):
                self.draft.warn(Reason.CONFLICT, f"{name} is not added: {cause}", rule)
            elif cause := quota_objection(self.pod, spec, wider, self.draft):
                text = f"{name} is not added, as the pod would then be refused: {cause}"
                self.draft.warn(Reason.QUOTA, text, rule)
            else:
                spec = wider
                continue
            affinity = replace(affinity, **{kind: None})
        return affinity, spec

    def _nodes_to_pin_to(
        self, nodes: tuple[str, ...], spec: PodSpec, is_contradicted: bool
    ) -> tuple[str, ...]:
        """Returns those of the nodes that suit a pod with this spec, and warns if there are none."""
        pod, draft = self.pod, self.draft
        skips_scheduler = self.placement.pin_by != "affinity" and not pinning.scheduler_need(pod, draft)
        if is_contradicted:
            why = "the pod's own constraints ask for other nodes"
        elif skips_scheduler and self._goes_by_other_pods():
            why = "a nodeName would ignore the pod's own terms about other pods; use pinBy: affinity"
        else:
            spec = replace(spec, topology_spread_constraints=self._spread(spec, Notes()))
            spec = with_volumes(spec, pod.volume_terms)
            in_doubt = self.record.in_doubt or bool(pod.volume_terms and not sole_node(spec))
            return pinning.usable_nodes(pod, spec, nodes, self.rules, draft, self.known, in_doubt=in_doubt)
        draft.warn(Reason.CONFLICT, f"not pinned to {pinning.listing(nodes)}: {why}", self._rule("node_name"))
        return ()

    def _pins_by_affinity(self) -> bool:
        if self.placement.pin_by == "affinity":
            return True
        need = pinning.scheduler_need(self.pod, self.draft)
        if need and need.level == "warning":
            text = f"pinned by affinity and not by nodeName, as the pod has {need.text}"
            self.draft.warn(need.reason, text, self._rule("node_name"))
        return need is not None

    def _add_tiers(self, *, is_pinned: bool) -> list[Tier]:
        """Adds the tiers that the pod can use, and returns them."""
        pod, draft, usable = self.pod, self.draft, []
        if not (self.placement.tiers or pod.annotation(contract.TIERS)):
            return []
        rule = self._rule("tiers")
        if is_pinned:
            draft.keep(Reason.TIER, "no tier is applied: the pod is pinned to a node", rule)
        elif self.placement.tiers:
            own = self.record.without(draft.spec)
            usable = tiers.usable_tiers(self.placement.tiers, draft.spec, own, rule, draft)
            if usable := tiers.as_recorded(usable, self.placement.tiers, pod):
                affinity = tiers.affinity_for(usable, draft.spec)
                if cause := self._why_stranded(draft.spec, with_affinity(draft.spec, affinity)):
                    draft.warn(Reason.CONFLICT, f"the affinity for its tiers is not added: {cause}", rule)
                else:
                    self._add_affinity(affinity, ", for its tiers", rule)
                tiers.open_tiers(pod, usable, rule, draft, self.known)
        tiers.record_tiers(pod, usable, rule, draft)
        return usable

    def _keep_near_driver(self, usable: list[Tier]) -> None:
        draft, app, rule = self.draft, self.pod.worker_of, self._rule("near_driver")
        if self.record.in_zone:  # An earlier pass has required it, and that has not been taken back.
            return
        is_required = self.placement.near_driver == "required"
        if is_required:
            wider = with_affinity(draft.spec, zone.near_driver(app, is_required=True))
            risk = zone.risk_of_requiring(self.pod, draft.with_all_tiers(draft.spec), usable, self.known)
            if wider == draft.spec:
                return
            if risk := risk or self._why_stranded(draft.spec, wider):
                text = f"its driver's zone is preferred and not required: {risk}"
                draft.keep(Reason.NEAR_DRIVER, text, rule)
                is_required = False
        self.record.in_zone = is_required
        purpose = f", which {'requires' if is_required else 'prefers'} its driver's zone"
        self._add_affinity(zone.near_driver(app, is_required=is_required), purpose, rule)

    def _add_affinity(self, affinity: Affinity, purpose: str, rule: str, nodes: tuple[str, ...] = ()) -> None:
        """Adds the affinity and, if there are `nodes`, requires the pod to run on one of them."""
        draft, record = self.draft, self.record
        if not nodes and affinity == _NO_AFFINITY:
            return
        own, new = required_terms(draft.spec.affinity), combine(draft.spec.affinity, affinity, nodes)
        if not new.ops:
            return
        draft.change(Reason.AFFINITY, f"affinity added{purpose}", rule, new.ops)
        draft.spec = replace(draft.spec, affinity=new.affinity)
        ours = zip(own, record.added_to(own), strict=True)
        owners = [requirements(term).difference(added) for term, added in ours]
        terms = [
            sorted(requirements(term).difference(owners[parent] if own else ()))
            for parent, term in zip(new.parents, required_terms(new.affinity), strict=True)
        ]
        record.terms = terms if any(terms) else []
        for place, added in new.pod_terms.items():
            record.add(list_name(*place), added)

    def _spread(self, spec: PodSpec, notes: Notes) -> tuple[Json, ...]:
        """Returns the pod's spread constraints, followed by those of the rule that it can be given."""
        spreads = spec.topology_spread_constraints or ()
        present = {(each.get("topologyKey"), each.get("whenUnsatisfiable")) for each in spreads}
        for each in self.placement.topology_spread_constraints:
            if (each.topology_key, each.when_unsatisfiable) in present:
                continue
            wider = replace(spec, topology_spread_constraints=(*spreads, msgspec.to_builtins(each)))
            if cause := self._why_stranded(spec, wider):
                text = f"no spread over {each.topology_key} is added: {cause}"
                notes.warn(Reason.CONFLICT, text, self._rule("topology_spread_constraints"))
            else:
                spec, spreads = wider, wider.topology_spread_constraints or ()
        return spreads

    def _add_spread(self) -> None:
        draft, own = self.draft, self.draft.spec.topology_spread_constraints
        spreads = self._spread(draft.spec, draft)
        if added := list(spreads[len(own or ()) :]):
            text = f"spread constraints added over {', '.join(each['topologyKey'] for each in added)}"
            ops = patch.append("/spec/topologySpreadConstraints", own, added)
            draft.change(Reason.SPREAD, text, self._rule("topology_spread_constraints"), ops)
            draft.spec = replace(draft.spec, topology_spread_constraints=spreads)
            self.record.add(SPREAD, added)
