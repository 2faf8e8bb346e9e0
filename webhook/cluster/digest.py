"""Reads and edits the stored digest, together with the further pages of its OOM history."""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.cluster import Conflict, NotFound
from webhook.cluster.client import Client
from webhook.formats import contract
from webhook.formats.digest import EMPTY, Digest, read_digest, write_digest
from webhook.formats.history import PAGES, Page, paged, read_page, write_page
from webhook.kube import paths
from webhook.kube.objects import ConfigMap

log = logging.getLogger(__name__)

_ATTEMPTS = 20


class _StoredPage(NamedTuple):
    entries: Page = ()
    version: str = ""  # empty if it is not in the cluster


class DigestEditor:
    """Changes the digest without ever losing somebody else's change. Threads may share one.

    The digest lists each page's resourceVersion, so a page is fetched only after it has changed.
    """

    def __init__(self, client: Client, namespace: str) -> None:
        self.last_good = EMPTY  # with the whole history
        self.size = 0  # the bytes of the digest's own ConfigMap
        self._client = client
        self._namespace = namespace
        self._lock = threading.Lock()
        self._pages: dict[str, _StoredPage] = {}

    def read(self) -> Digest | None:
        stored, _ = self._read_own()
        return stored and stored.with_pages(each.entries for each in self._read_pages(stored))

    def edit(self, change: Callable[[Digest], Digest], *, rereads_all: bool = False) -> Digest:
        """Stores what `change` makes of the stored digest, and returns that.

        `change` is called again if somebody has written in between. What was deleted is put back, and what
        cannot be read raises FormatError and is left as it is.
        """
        with self._lock:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    self.last_good = self._edit(change, rereads_all=rereads_all)
                    break
                except (Conflict, NotFound):
                    if not attempts_left:
                        raise
                    rereads_all = True
            return self.last_good

    def _edit(self, change: Callable[[Digest], Digest], *, rereads_all: bool) -> Digest:
        stored, version = self._read_own()
        pages = self._read_pages(stored or self.last_good, rereads_all=rereads_all)
        found = before = (stored or replace(self.last_good, history=())).with_pages(
            each.entries for each in pages
        )
        if not (stored and all(each.version for each in pages)):
            if found.pages:
                log.warning("a part of the OOM history is missing; what is known of it is put back")
            known = (*self.last_good.history, *found.history)
            before = replace(
                found, history=tuple({(each.key, each.record.basis): each for each in known}.values())
            )
        digest, wanted = change(before), [stored.history if stored else (), *(each.entries for each in pages)]
        if not stored or digest.history != found.history:
            wanted = paged(digest.history, wanted)
        versions = [self._write_page(name, page) for name, page in zip(PAGES, wanted[1:], strict=False)]
        own = replace(digest, history=wanted[0], pages=tuple(versions))
        if own != stored:
            self._write(contract.DIGEST, data := write_digest(own), version)
            self.size = sum(map(len, data.values()))
        return own.with_pages(wanted[1:])

    def _read_own(self) -> tuple[Digest | None, str]:
        found, version = self._get(contract.DIGEST)
        self.size = sum(map(len, found.entries().values())) if found else 0
        return read_digest(found) if found else None, version

    def _read_pages(self, digest: Digest, *, rereads_all: bool = False) -> list[_StoredPage]:
        for name, version in zip(PAGES, digest.pages, strict=False):
            if rereads_all or self._pages.get(name, _StoredPage()).version != version:
                self._read_page(name)
        self._pages = {name: self._pages[name] for name in PAGES[: len(digest.pages)]}
        return list(self._pages.values())

    def _read_page(self, name: str) -> None:
        found, version = self._get(name)
        known = self._pages.get(name, _StoredPage())
        if not (found and version == known.version):
            self._pages[name] = _StoredPage(read_page(found) if found else known.entries, version)

    def _write_page(self, name: str, page: Page) -> str:
        """Stores a page unless it is there already, and returns its resourceVersion."""
        # One that the digest does not list is left over from a digest that was deleted, or never written.
        known = self._pages.get(name) or _StoredPage((), self._get(name)[1])
        if name not in self._pages or not known.version or known.entries != page:
            self._pages[name] = _StoredPage(page, self._write(name, write_page(page), known.version))
        return self._pages[name].version

    def _get(self, name: str) -> tuple[ConfigMap | None, str]:
        found = self._client.get_or_none(paths.CONFIG_MAPS.path(self._namespace, name))
        if not found:
            return None, ""
        return msgspec.convert(found, ConfigMap), found["metadata"]["resourceVersion"]

    def _write(self, name: str, data: dict[str, str], version: str) -> str:
        body = {"metadata": {"name": name, "resourceVersion": version}, "data": data}
        if version:
            written = self._client.patch(paths.CONFIG_MAPS.path(self._namespace, name), body)
        else:
            written = self._client.create(paths.CONFIG_MAPS.path(self._namespace), body)
        return str(written["metadata"]["resourceVersion"])
