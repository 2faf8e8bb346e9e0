"""Reads a cluster's facts: by watches for the two processes, and by one listing for a command."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from webhook.cluster import ApiError, Forbidden
from webhook.cluster.client import PAGE_SIZE, Client
from webhook.cluster.heartbeat import Heartbeat
from webhook.cluster.store import Change, Store, watch_one
from webhook.cluster.watch import Watch
from webhook.formats import contract
from webhook.formats.codec import FormatError
from webhook.formats.digest import EMPTY, Digest, read_digest
from webhook.formats.history import PAGES, Page, read_page
from webhook.formats.status import TeamStatus
from webhook.kube import paths
from webhook.kube.facts import FACT_KINDS, NO_FACTS, Facts, FactSet
from webhook.kube.objects import ConfigMap, FactKind, Lease
from webhook.kube.paths import Key
from webhook.kube.pod import Json

log = logging.getLogger(__name__)

WhileWanted = Mapping[type[FactKind[Any]], Callable[[], bool]]


class FactsWatcher:
    """Keeps a snapshot of the facts current. Through an outage it holds the last known state.

    A review should read `facts` once, and so see one consistent snapshot.
    """

    def __init__(
        self,
        client: Client,
        namespace: str = contract.NAMESPACE,
        optional: Iterable[type[FactKind[Any]]] = (),
        while_wanted: WhileWanted | None = None,
    ) -> None:
        """`namespace` is podshaper's own, and `optional` has the optional kinds that are to be watched.

        The kinds in `while_wanted` take rights of their own, so each is watched only while it is needed.
        """
        self.digest_error = ""
        self.last_digest = EMPTY  # the last good one that was seen, even if it has since been deleted
        self._lock = threading.Lock()  # The watches share it; readers never take it.
        self._facts = self._facts_if_live = NO_FACTS
        self._publisher = ""  # the replica that wrote the digest
        self._heartbeat = Heartbeat()
        always = [kind for kind in FACT_KINDS.values() if not kind.is_optional]
        self.essential: Sequence[Watch[Any]] = [
            self._watch(client, kind) for kind in always if not kind.is_dispensable
        ]
        dispensable = (kind for kind in always if kind.is_dispensable)
        self._optional = [self._watch(client, kind) for kind in (*dispensable, *optional)]
        self._optional += [self._watch(client, *each) for each in (while_wanted or {}).items()]
        self._digest: Digest | None = None  # as stored, with only the first page of its history
        self._history: Page = ()  # what the facts were made from
        self._pages: dict[str, Page] = {}
        digest, lease = Key(namespace, contract.DIGEST), Key(namespace, contract.LEASE)
        self.published: Sequence[Watch[Any]] = (
            watch_one(client, paths.CONFIG_MAPS, digest, ConfigMap, self._digest_changed),
            watch_one(client, paths.LEASES, lease, Lease, self._heartbeat.observe),
        )
        self._optional += [self._watch_page(client, Key(namespace, name)) for name in PAGES]
        self.watches: Sequence[Watch[Any]] = (*self.essential, *self._optional, *self.published)

    @property
    def facts(self) -> Facts:
        """The snapshot. The controller counts as live while the digest's writer holds the Lease."""
        return self._facts_if_live if self._heartbeat.leader == self._publisher else self._facts

    def unlisted(self) -> list[str]:
        """Returns why the facts are not complete yet. An optional kind that fails is not waited for."""
        optional = (*self._optional, *self.published)
        awaited = (*self.essential, *(each for each in optional if each.is_wanted() and not each.last_error))
        return [watch.why_unlisted() for watch in awaited if not watch.synced]

    def _watch(
        self, client: Client, kind: type[FactKind[Any]], is_wanted: Callable[[], bool] = lambda: True
    ) -> Watch[Any]:
        def changed(changes: list[Change[Any]]) -> None:
            self._publish(self._facts.with_objects(kind, {each.key: each.new for each in changes}))

        return Watch(
            client,
            kind.resource.path(),
            kind,
            Store(changed, self._lock),
            params={"fieldSelector": f"metadata.name={kind.only_name}"} if kind.only_name else None,
            keep=kind.fact,
            name=f"{kind.resource.plural}/{kind.only_name}".rstrip("/"),
            page_size=kind.page_size or PAGE_SIZE,
            is_wanted=is_wanted,
        )

    def _publish(self, facts: Facts) -> None:
        self._facts, self._facts_if_live = facts, replace(facts, controller_is_live=True)

    def _digest_changed(self, found: ConfigMap | None) -> None:
        with self._lock, self._refusing():
            self._digest = read_digest(found) if found else None
            self._publish_digest()

    def _watch_page(self, client: Client, key: Key) -> Watch[Any]:
        """Returns the watch of a page of the history, which begins once the digest lists that page."""

        def changed(found: ConfigMap | None) -> None:
            with self._lock, self._refusing():
                if found:  # One that is deleted stays in use, as the controller puts it back.
                    self._pages[key.name] = read_page(found)
                    self._publish_digest()

        watch = watch_one(client, paths.CONFIG_MAPS, key, ConfigMap, changed)
        watch.is_wanted = lambda: key.name in PAGES[: len(self.last_digest.pages)]
        return watch

    def _publish_digest(self) -> None:
        digest = self._digest or EMPTY
        digest = digest.with_pages(self._pages.get(name, ()) for name in PAGES[: len(digest.pages)])
        self._publish(self._facts.with_digest(digest, has_new_history=digest.history != self._history))
        self._history, self.last_digest = digest.history, digest if self._digest else self.last_digest
        self.digest_error, self._publisher = "", digest.leader

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            if (cause := str(error)) != self.digest_error:
                log.error(
                    "digest refused; the last good one stays in use", extra={"fields": {"error": cause}}
                )
            self.digest_error, self._publisher = cause, ""


def list_fact_objects(
    client: Client, namespace: str | None, notes: list[str], status: TeamStatus | None = None
) -> Iterator[Json]:
    """Yields the objects of `FACT_KINDS` that bear on the pods of one namespace, or of all.

    People run commands with whatever rights they have, so a kind that is forbidden is only added to `notes`,
    unless the namespace's `status` stands in for it.
    """
    told = {paths.NAMESPACES} if status else set()
    if status and status.known:
        told |= {paths.LIMIT_RANGES, paths.AUTOSCALERS}
        told |= set() if status.known.reads_config_maps else {paths.CONFIG_MAPS}
    for name, kind in FACT_KINDS.items():
        try:
            if namespace and kind.resource == paths.NAMESPACES:
                yield client.get(kind.resource.path(name=namespace)) | {"kind": name}
            else:
                listing = client.list(kind.resource.path(namespace), size=kind.page_size or PAGE_SIZE)
                yield from (each | {"kind": name} for each in listing)
        except Forbidden:
            if kind.resource == paths.RESOURCE_QUOTAS and status and status.known:
                if status.known.namespace.quotas:
                    notes.append(f"you may not read {name} objects, so their use is not taken into account")
            elif kind.resource not in told:
                notes.append(f"you may not read {name} objects, so they are not taken into account")
            if namespace and kind.resource == paths.CONFIG_MAPS:
                yield from _own_config_maps(client, namespace)


def _own_config_maps(client: Client, namespace: str) -> Iterator[Json]:
    """Yields podshaper's ConfigMaps in a namespace, for a user who may get them but not list any."""
    for name in (contract.POLICY_CONFIG_MAP, contract.SIZES, contract.JVMS):
        with suppress(ApiError):
            yield client.get(paths.CONFIG_MAPS.path(namespace, name))


def read_facts(client: Client, namespace: str, notes: list[str], status: TeamStatus | None = None) -> Facts:
    """Returns one namespace's facts. An unreadable object is only added to `notes`."""
    found = FactSet()
    for each in list_fact_objects(client, namespace, notes, status):
        try:
            found.add(each, namespace)
        except (ValueError, ArithmeticError) as error:
            title = f"{each['kind']} {each['metadata']['name']}"
            notes.append(f"the {title} cannot be read, so it is not taken into account: {error}")
    return found.snapshot()
