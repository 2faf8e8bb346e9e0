"""Keeps the teams' policies current, from the ConfigMap podshaper-policy in each namespace."""

import logging
import threading
import time
from functools import partial

from webhook.cluster import ApiError, ClusterError, Conflict, asked_delay
from webhook.cluster.client import Client
from webhook.cluster.install import Install
from webhook.cluster.store import Change, Store
from webhook.cluster.teamcopies import SHARDS, find_copy, save_copies, shard_of
from webhook.cluster.watch import Watch
from webhook.formats.teams import TeamConfigMap, TeamCopy
from webhook.kube import paths
from webhook.kube.paths import Key
from webhook.kube.pod import Metadata
from webhook.policy import Policy
from webhook.policy.teams import TeamPolicy
from webhook.process.policy import LivePolicy
from webhook.process.supervisor import Supervisor
from webhook.process.timeshare import TimeShare

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 2
_CHECK_SECONDS = 30  # A copy that was deleted is back within this time.
_BURST_SECONDS = 0.1
_MOST_LOGGED = 20


class _Metadata(Metadata, frozen=True):
    resource_version: str = "0"


class _ListedConfigMap(TeamConfigMap, frozen=True):
    metadata: _Metadata = _Metadata()


class TeamPolicySource:
    """A watch that runs only while the central policy has `teamPolicies`, as it takes a right of its own."""

    def __init__(self, client: Client, own_namespace: str, policy: LivePolicy) -> None:
        self._policy = policy
        self._install = Install(client, own_namespace)
        self._lock = threading.Lock()
        self._store = Store[TeamCopy](self._changed, self._lock)
        self._edited: set[Key] = set()
        self._time = TimeShare(_BURST_SECONDS)  # Reading a policy holds up reviews.
        self._good: dict[str, TeamCopy] = {}  # the text of each team's rules in force
        self._unrestored: dict[Key, float] = {}  # when to ask again for a copy that could not be had
        self._unsaved: set[str] = set()  # namespaces
        self._check_at = 0.0
        self._save_error = ""
        self._central = policy.current.central
        self._is_loaded = False
        self.watch: Watch[TeamCopy] = Watch(
            client,
            paths.CONFIG_MAPS.path(),
            _ListedConfigMap,
            self._store,
            params={"fieldSelector": f"metadata.name={TeamConfigMap.only_name}"},
            keep=self._kept,
            name="configmaps/team-policies",
            page_size=TeamConfigMap.page_size,
            is_wanted=lambda: bool(policy.current.team_namespaces),
        )

    def start(self, supervisor: Supervisor) -> None:
        supervisor.follow([self.watch])
        supervisor.repeat("team-policies", self._load, _POLL_SECONDS)
        supervisor.repeat("team-copies", self._save, _POLL_SECONDS)

    def unloaded(self) -> list[str]:
        """Returns why a process that is starting should wait. It does not wait for a watch that fails."""
        is_awaited = self.watch.is_wanted() and not (self._is_loaded or self.watch.last_error)
        return ["the teams' policies are not loaded yet"] if is_awaited else []

    def _is_team(self, namespace: str, central: Policy) -> bool:
        return namespace != self._install.namespace and central.lets_add_rules(namespace)

    def _kept(self, found: _ListedConfigMap) -> TeamCopy | None:
        if not self._is_team(found.metadata.namespace, self._policy.current):
            return None
        return TeamCopy(1, found.metadata.uid, int(found.metadata.resource_version), found.fact())

    def _changed(self, changes: list[Change[TeamCopy]]) -> None:
        self._edited.update(each.key for each in changes)

    def _load(self) -> None:
        """Reads the policies that have been edited, and puts them in force together."""
        has_policy, was_listed = self._policy.data is not None, self.watch.synced
        central, now = self._policy.current.central, time.monotonic()
        # A process that has been ready without the teams must not turn unready when it gets them.
        self._is_loaded |= (has_policy and not central.team_namespaces) or bool(self.watch.last_error)
        with self._lock:
            if central is not self._central:
                self._follow(central)
            self._edited.update(key for key, at in self._unrestored.items() if at <= now)
            allowed = (key for key in self._edited if self._time.allows(key.namespace))
            due = {key: self._store.records.get(key) for key in allowed}
            self._edited -= due.keys()
        if due:
            teams = dict(self._policy.teams)
            for key, found in due.items():
                self._unrestored.pop(key, None)
                earlier = teams.pop(key.namespace, None) or TeamPolicy(key.namespace)
                if found and self._is_team(key.namespace, central):
                    teams[key.namespace] = self._read(key, earlier, found, central)
                else:
                    self._set_good(key.namespace, None)
            teams = {name: each for name, each in teams.items() if self._is_team(name, central)}
            if not self._policy.set_teams(teams, central):
                with self._lock:
                    self._edited.update(due)
                return
        self._is_loaded |= was_listed

    def _follow(self, central: Policy) -> None:
        """Has the refused policies read again, and all of them if other namespaces may now have one."""
        refused = (name for name, each in self._policy.teams.items() if not each.is_accepted)
        self._edited.update(Key(name, TeamConfigMap.only_name) for name in refused)
        if central.team_namespaces != self._central.team_namespaces:
            self._edited.update(self._store.records)
            self.watch.relist()
        self._central = central

    def _read(self, key: Key, earlier: TeamPolicy, found: TeamCopy, central: Policy) -> TeamPolicy:
        if self._good.get(key.namespace, found).uid != found.uid:
            earlier = TeamPolicy(key.namespace)
            self._set_good(key.namespace, None)
        with self._time.charging(key.namespace):
            team = earlier.edited(found.entries, central, partial(self._restore, key, found.uid))
        if team.is_accepted:
            self._set_good(key.namespace, found)
        self._policy.team_loads += 1
        joined = team.under(central)
        fields = {"namespace": key.namespace, "hash": joined.hash, "rules": len(team.rules)}
        if not team.is_accepted:
            log.warning("team policy refused", extra={"fields": fields | {"error": joined.team_error}})
        else:
            log.info("team policy loaded", extra={"fields": fields})
        return team

    def _restore(self, key: Key, uid: str) -> dict[str, bytes] | None:
        """Returns the last good entries of a team's ConfigMap, from this process or else from their copy."""
        try:
            copy = self._good.get(key.namespace) or find_copy(self._install, key.namespace)
        except ClusterError as error:
            if not (isinstance(error, ApiError) and error.is_refusal):
                self._unrestored[key] = time.monotonic() + max(_RETRY_SECONDS, asked_delay(error))
            fields = {"namespace": key.namespace, "error": str(error)}
            log.warning("cannot read a team's last good policy", extra={"fields": fields})
            return None
        if not (copy and copy.uid == uid):
            return None
        with self._lock:
            self._good[key.namespace] = copy
        return copy.entries

    def _set_good(self, namespace: str, copy: TeamCopy | None) -> None:
        with self._lock:
            self._good.pop(namespace, None)
            self._good.update({namespace: copy} if copy else {})
            self._unsaved.add(namespace)

    def _save(self) -> None:
        """Brings the copies up to date, unless an outage may have let another replica know better."""
        is_current = self.watch.is_wanted() and self.watch.synced and not self.watch.staleness()
        is_check_due = time.monotonic() >= self._check_at
        if not ((self._unsaved or is_check_due) and self._is_loaded and is_current):
            return
        with self._lock:
            edited, self._unsaved = self._unsaved, set()
            good = dict(self._good)
            uids = {key.namespace: each.uid for key, each in self._store.records.items()}
        try:
            for shard in SHARDS if is_check_due else sorted({*map(shard_of, edited)}):
                if left_out := save_copies(self._install, shard, good, uids):
                    fields = {"namespaces": left_out[:_MOST_LOGGED]}
                    log.warning("no room for a team's last good policy", extra={"fields": fields})
            self._check_at = time.monotonic() + _CHECK_SECONDS if is_check_due else self._check_at
            self._save_error = ""
        except ClusterError as error:
            with self._lock:
                self._unsaved |= edited
            if isinstance(error, Conflict):  # A replica was first.
                return
            if str(error) != self._save_error:
                extra = {"fields": {"error": str(error)}}
                log.warning("cannot save the teams' last good policies", extra=extra)
            self._save_error = str(error)
            time.sleep(max(_RETRY_SECONDS, asked_delay(error)))
