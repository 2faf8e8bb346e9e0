"""Keeps the policy in force current, from files or from a ConfigMap.

A good edit replaces the policy whole, and a broken one leaves the last good policy in force.
"""

import base64
import contextlib
import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec

from webhook.cluster import ClusterError, Conflict, asked_delay
from webhook.cluster.client import Client
from webhook.cluster.install import Install
from webhook.cluster.store import watch_one
from webhook.cluster.watch import Watch
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.objects import ConfigMap
from webhook.kube.paths import Key
from webhook.policy import DEFAULT_POLICY, Policy, PolicyError, parse_policy
from webhook.policy.load import LAST_GOOD, PolicyFile, files_in, parse_files, read_files, unread_entries
from webhook.policy.teams import TeamPolicy
from webhook.process.settings import ProcessSettings
from webhook.process.supervisor import Supervisor

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2
_MOST_ERRORS_LOGGED = 20
_NO_RULES = parse_policy(b"{apiVersion: podshaper.io/v1, kind: Policy, rules: []}")


Files = tuple[PolicyFile, ...]


class LivePolicy:
    """The policy in force. Readers take `current` without a lock, as it is swapped whole."""

    def __init__(self, *, has_cluster: bool) -> None:
        self.current = _NO_RULES
        self.data: Files | None = None  # the text of the central policy; None until one has loaded
        self.teams: Mapping[str, TeamPolicy] = {}  # by namespace, as last given
        self.team_loads = 0
        self.load_errors = 0
        self.error = ""  # why the latest edit is not in force
        self._has_cluster = has_cluster
        self._offered: Files | None = None
        self._swapping = threading.Lock()

    def load(self, files: Files) -> None:
        """Puts a central policy in force, or raises PolicyError."""
        parsed = parse_files(files)
        policy = Policy(parsed.document)
        policy.catalogue.load()
        with self._swapping:
            teams = {name: each for name, each in self.teams.items() if policy.lets_add_rules(name)}
            self.current, self.data = policy.with_teams(teams), files
        source = ", ".join(each.name for each in files[:_MOST_ERRORS_LOGGED])
        fields = {"source": source, "hash": policy.hash, "rules": len(policy.rules)}
        log.info("policy loaded", extra={"fields": fields})
        for warning in parsed.warnings():
            log.warning(warning)
        if not self._has_cluster and (rules := policy.rules_needing_namespace_labels()):
            message = "with no cluster, rules that need namespace labels do not match"
            log.warning(message, extra={"fields": {"rules": rules[:_MOST_ERRORS_LOGGED]}})

    def set_teams(self, teams: Mapping[str, TeamPolicy], central: Policy) -> bool:
        """Puts teams' policies in force, unless `central` has been replaced. It says whether it did."""
        with self._swapping:
            if is_current := central is self.current.central:
                self.teams, self.current = teams, central.with_teams(teams)
            return is_current

    def offer(self, files: Files) -> None:
        """Puts an edit in force if it is good, and otherwise records why it is not."""
        if files == self._offered:
            return
        try:
            if files != self.data:
                self.load(files)
            self.error = ""
        except PolicyError as error:
            self.reject(str(error))
        self._offered = files

    def reject(self, error: str) -> None:
        """Records why the latest edit is not in force. The same cause is logged and counted only once."""
        self._offered = None
        if error == self.error:
            return
        self.load_errors += 1
        self.error = error
        fields = {"errors": error.splitlines()[:_MOST_ERRORS_LOGGED]}
        log.error("policy refused; the last good one stays in force", extra={"fields": fields})


class PolicySource(Protocol):
    """Keeps `policy` current once it has been started."""

    policy: LivePolicy
    watches: Sequence[Watch[Any]]

    def start(self, supervisor: Supervisor) -> None: ...


def open_policy_source(
    settings: ProcessSettings, client: Client | None, scratch: Path | None
) -> PolicySource:
    """Returns the source that the settings name. A file is read at once, so a broken one stops the start.

    The webhook gives a `scratch` folder, and then a copy of the last good policy is kept for the workers
    and replicas that start later. The controller gives none, and only reads that copy.
    """
    policy = LivePolicy(has_cluster=client is not None)
    if client and settings.policy_configmap:
        install = Install(client, settings.namespace)
        return _PolicyConfigMap(policy, install, settings.policy_configmap, keeps_copy=scratch is not None)
    files = settings.policy or (DEFAULT_POLICY,)
    policy.load(read_files(files))
    return _PolicyFiles(policy, files, scratch / "last-good-policy" if scratch else None)


def why_no_policy(source: PolicySource) -> list[str]:
    """Returns the cause for a readiness check to show, until a first policy has loaded."""
    if source.policy.data is not None:
        return []
    causes = source.policy.error, *(watch.last_error for watch in source.watches), "waiting"
    return [f"no policy yet: {next(filter(None, causes))}"]


class _PolicyFiles:
    """Polls files by their paths, which follows renames and the symlink swap of a mounted ConfigMap."""

    watches: Sequence[Watch[Any]] = ()

    def __init__(self, policy: LivePolicy, files: Sequence[Path], last_good: Path | None) -> None:
        """`last_good` is a copy for the worker that replaces this one, should it start on a broken file."""
        self.policy = policy
        self._paths = files
        self._last_good = last_good
        self._previous: Files | str | None = None  # the texts, or the error, that the last poll found
        self._saved: Files | None = None

    def start(self, supervisor: Supervisor) -> None:
        if self._last_good:
            with contextlib.suppress(OSError):
                texts = msgspec.msgpack.decode(self._last_good.read_bytes(), type=list[bytes])
                self.policy.offer(tuple(map(PolicyFile, map(str, self._paths), texts)))
        self._saved = self.policy.data
        supervisor.repeat("policy", self._poll, _POLL_SECONDS)

    def _poll(self) -> None:
        policy = self.policy
        try:
            found: Files | str = read_files(self._paths)
        except PolicyError as error:
            found = str(error)
        # Half of a file that is being written can be a valid policy, so we wait to see the same twice.
        if found != self._previous:
            self._previous = found
        elif isinstance(found, str):
            policy.reject(found)
        else:
            policy.offer(found)
        if self._last_good and (files := policy.data) and files is not self._saved:
            partial = self._last_good.with_suffix(f".{os.getpid()}")
            with contextlib.suppress(OSError):  # The next poll tries again.
                partial.write_bytes(msgspec.msgpack.encode([each.data for each in files]))
                partial.replace(self._last_good)
                self._saved = files


class _PolicyConfigMap:
    """Watches a ConfigMap. A replica that starts on a broken policy loads the copy `NAME-last-good`."""

    def __init__(self, policy: LivePolicy, install: Install, name: str, *, keeps_copy: bool) -> None:
        self.policy = policy
        self._install = install
        self._name = name
        self._copy = name + LAST_GOOD
        self._keeps_copy = keeps_copy
        self._saved: Files | None = None
        self._save_error = ""
        self._unread: dict[str, str] = {}
        self._edited = threading.Event()
        key = Key(install.namespace, name)
        self.watches: Sequence[Watch[Any]] = [
            watch_one(install.client, paths.CONFIG_MAPS, key, ConfigMap, self._changed)
        ]

    def start(self, supervisor: Supervisor) -> None:
        supervisor.follow(self.watches)
        if self._keeps_copy:
            supervisor.run("last-good-policy", self._keep_copy)

    def _changed(self, found: ConfigMap | None) -> None:
        policy = self.policy
        entries = found.entries() if found else {}
        if files := files_in(entries, f"{self._name}/"):
            policy.offer(files)
        else:
            cause = f"has no entry {contract.POLICY_KEY}" if found else "does not exist"
            policy.reject(f"the ConfigMap {self._name} {cause}")
        earlier, self._unread = self._unread, unread_entries(entries)
        for key in sorted(self._unread.keys() - earlier.keys()):
            log.warning(self._unread[key], extra={"fields": {"source": self._name}})
        if policy.data is None:
            self._restore()  # If this raises, the watch lists again, and so we retry.
        self._edited.set()

    def _restore(self) -> None:
        stored = self._install.config_map(self._copy)
        if stored and (files := files_in(stored.entries(), f"{self._copy}/")):
            try:
                self._saved = files
                self.policy.load(files)
            except PolicyError as error:
                fields = {"error": str(error)}
                log.error("the last good policy does not load either", extra={"fields": fields})

    def _keep_copy(self) -> None:
        """Saves each policy that comes into force, and tries again until that has worked."""
        while True:
            self._edited.wait(_RETRY_SECONDS)
            self._edited.clear()
            # Through an outage, another replica may have saved a newer policy than the one we know.
            is_current = self.watches[0].staleness() < _RETRY_SECONDS
            if (data := self.policy.data) and data != self._saved and is_current:
                self._save(data)

    def _save(self, data: Files) -> None:
        metadata = {"name": self._copy, "annotations": {contract.FORMAT: "1"}}
        entries: dict[str, dict[str, str]] = {"data": {}, "binaryData": {}}
        for name, text in data:
            key = name.rpartition("/")[2] if data[1:] else contract.POLICY_KEY
            try:
                entries["data"][key] = text.decode()
            except UnicodeDecodeError:  # As kubectl does, we store a file that is not UTF-8 as binary.
                entries["binaryData"][key] = base64.b64encode(text).decode()
        try:
            collection = paths.CONFIG_MAPS.path(self._install.namespace)
            self._install.client.put(collection, {"metadata": metadata, **entries})
            self._saved, self._save_error = data, ""
        except ClusterError as error:
            is_race = isinstance(error, Conflict)  # Another replica was first.
            if not is_race and str(error) != self._save_error:
                log.warning("cannot save the last good policy", extra={"fields": {"error": str(error)}})
            self._save_error = str(error)
            time.sleep(asked_delay(error))
