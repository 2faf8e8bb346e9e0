"""Applies the `metadata` section, which adds the labels and annotations that a pod lacks."""

from collections.abc import Iterator

from webhook.budget import spend
from webhook.formats import contract
from webhook.kube.selectors import pod_affinity_terms
from webhook.notes import Reason
from webhook.policy.merge import MergedRules
from webhook.shaping import patch
from webhook.shaping.decision import Draft
from webhook.shaping.input import PodInput


def add_metadata(pod: PodInput, rules: MergedRules, draft: Draft) -> None:
    """Adds each key that neither the pod, an earlier step nor an earlier rule has given."""
    labels = {*(pod.label_keys or ()), *draft.labels}
    annotations = {*(pod.annotations or ()), *draft.annotations}
    wants_labels = any(rule.metadata.labels for rule in rules.rules)
    clashing = set(_selected_twice(pod)) if wants_labels else set()
    for rule in rules.rules:
        spend(2 * (len(rule.metadata.labels) + len(rule.metadata.annotations)))
        for key, value in rule.metadata.labels.items():
            if key in clashing:
                clashing.remove(key)
                _keep_label_off(pod, key, rule.name, draft)
            elif key not in labels:
                draft.labels[key] = value
                draft.change(Reason.LABEL, f"label added: {key}={value}", rule.name, [])
            labels.add(key)
        for key, value in rule.metadata.annotations.items():
            if key not in annotations:
                spend(len(value) // 256)
                annotations.add(key)
                draft.annotations[key] = value
                draft.change(Reason.ANNOTATION, f"annotation added: {key}", rule.name, [])


def _keep_label_off(pod: PodInput, key: str, rule: str, draft: Draft) -> None:
    """Leaves out a label for which the API server would refuse the pod, or removes an earlier pass's."""
    why = "the pod has it in both a labelSelector and matchLabelKeys"
    if key not in (pod.label_keys or ()):
        draft.warn(Reason.CONFLICT, f"label {key} is not added: {why}", rule)
    elif pod.annotation(contract.POLICY) and not pod.is_stored:
        ops = [patch.remove(patch.child("/metadata/labels", key))]
        draft.change(Reason.TAKEN_BACK, f"label {key} is removed: {why}", rule, ops)


def _selected_twice(pod: PodInput) -> Iterator[str]:
    """Yields the keys that a term has in both its selector and its `matchLabelKeys`.

    The API server lets such a key pass only for as long as the pod lacks that label.
    """
    for term in (*(pod.spec.topology_spread_constraints or ()), *pod_affinity_terms(pod.spec.affinity)):
        if keys := term.get("matchLabelKeys"):
            selector = term.get("labelSelector") or {}
            expressions = [each.get("key") for each in selector.get("matchExpressions") or ()]
            yield from set(keys) & {*(selector.get("matchLabels") or ()), *expressions}
