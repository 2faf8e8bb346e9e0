"""What teams can cost the controller."""

from unittest.mock import Mock

from tests.builders import policy_text
from tests.controller.bench import Bench
from webhook.controller.duties.teams import TeamsDuty
from webhook.kube.facts import Facts, NamespaceFacts
from webhook.policy import parse_policy
from webhook.policy.teams import TeamPolicy

CENTRAL = parse_policy(
    (policy_text({"memory": {"max": "9Gi"}}) + "teamPolicies: {namespaces: 'team-*'}").encode()
)


def test_only_namespaces_that_have_opted_in_and_may_add_rules_get_a_status(monkeypatch):
    teams = {f"team-{number}" for number in range(60)}
    enabled = dict.fromkeys({*teams, "other"}, NamespaceFacts({"podshaper.io/enabled": "true"}))
    bench, wanted = (
        Bench(policy=CENTRAL, facts=Facts(enabled | {"team-not-opted-in": NamespaceFacts({})})),
        {},
    )
    monkeypatch.setattr(bench.context.writes, "want", wanted.__setitem__)
    TeamsDuty(bench.context).reconcile()
    assert {key.namespace for key in wanted["status"]} == teams


def test_a_teams_edit_has_its_own_pods_listed_again_if_it_bears_on_history():
    bench = Bench(policy=CENTRAL)
    duty, records = TeamsDuty(bench.context), bench.context.records
    records.relist_pods, records.relist_namespace = Mock(), Mock()

    def listed_after(*rules):
        entries = {"policy.yaml": policy_text(*rules).encode()}
        bench.policy = CENTRAL.with_teams({"team-a": TeamPolicy("team-a").edited(entries, CENTRAL)})
        records.relist_namespace.reset_mock()
        duty.reconcile()
        return [each.args[0] for each in records.relist_namespace.call_args_list]

    assert (listed_after(), listed_after({"capacity": {}})) == ([], [])
    assert (
        listed_after({"memory": {"oom": {}}}) == listed_after({"workload": {"ignore": "ids"}}) == ["team-a"]
    )
    assert (listed_after({"workload": {"ignore": "ids"}}), records.relist_pods.called) == ([], False)
