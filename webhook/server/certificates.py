"""Keeps the served certificate current, from files or from a Secret that podshaper manages."""

import base64
import logging
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from webhook.cluster import ApiError, ClusterError, asked_delay
from webhook.cluster.client import STRATEGIC_MERGE_PATCH, Client
from webhook.cluster.store import watch_one
from webhook.cluster.watch import Watch
from webhook.formats import contract
from webhook.kube import paths
from webhook.kube.paths import Key
from webhook.kube.pod import Json, View
from webhook.process.supervisor import Supervisor
from webhook.server.settings import ServerSettings
from webhook.tls.certificates import issue, make_authority, service_names
from webhook.tls.directory import AUTHORITY, ensure_certificate, read_directory, read_file
from webhook.tls.identity import CertificateError, Identity
from webhook.tls.rotation import Keyring, Lifetimes, advance

log = logging.getLogger(__name__)

FORMAT_VERSION = "1"

_CONFIGURATIONS = paths.MUTATING_WEBHOOKS, paths.VALIDATING_WEBHOOKS
_POLL_SECONDS = 1
_RESYNC_SECONDS = 10
_RETRY_SECONDS = 1
_PAUSE_SECONDS = 0.1  # Passes are this far apart, even if something keeps rewriting the caBundle.


def open_certificate(
    settings: ServerSettings, client: Client | None, scratch: Path
) -> "CertificateFiles | CertificateSecret":
    """Returns the source that the settings name. A folder that has no certificate is given one."""
    if client and settings.cert_secret:
        return CertificateSecret(client, settings, settings.cert_secret)
    directory = settings.cert_dir or scratch
    hosts = service_names(settings.service, settings.namespace)
    if settings.host.isascii() and settings.host not in ("", *hosts):
        hosts.append(settings.host)
    if ensure_certificate(directory, hosts):
        log.info("certificate generated", extra={"fields": {"ca": str(directory / AUTHORITY)}})
    return CertificateFiles(directory, settings.client_ca)


class CertificateFiles:
    """Serves the certificate in a folder, and follows it as cert-manager or a user replaces it."""

    is_ready = True
    watches: Sequence[Watch[Any]] = ()

    def __init__(self, directory: Path, client_ca: Path | None) -> None:
        self.error = ""
        self._directory = directory
        self._client_ca = client_ca
        self._loaded = self._read()
        try:
            self.identity = Identity(*self._loaded)
        except CertificateError as error:
            raise CertificateError(f"{directory}: {error}") from None

    def start(self, supervisor: Supervisor) -> None:
        self._reload()  # A worker may be forked long after the files were first read.
        supervisor.repeat("certificate", self._reload, _POLL_SECONDS)

    def _read(self) -> tuple[bytes, bytes, bytes]:
        return *read_directory(self._directory), read_file(self._client_ca) if self._client_ca else b""

    def _reload(self) -> None:
        try:
            if (found := self._read()) != self._loaded:
                self.identity.load(*found)
                self._loaded = found
                log.info("certificate loaded", extra={"fields": {"expires": self.identity.expires}})
            self.error = ""
        except (CertificateError, OSError) as error:
            if str(error) != self.error:
                log.warning("certificate files ignored", extra={"fields": {"error": str(error)}})
            self.error = str(error)


class _Version(View, frozen=True):
    resource_version: str = ""


class _Versioned(View, frozen=True):
    metadata: _Version


class CertificateSecret:
    """Keeps a CA and a certificate in a Secret, and the caBundle in the webhook configurations.

    There is no leader. Every replica reads, decides and writes with the version that it read, so of two
    that race, one loses and reads again. Watches only say when to look; no write rests on what they hold.
    """

    def __init__(self, client: Client, settings: ServerSettings, name: str) -> None:
        self.is_ready = False
        self.error = ""
        self._client = client
        self._settings = settings
        self._name = name
        self._secrets = paths.SECRETS.path(settings.namespace)
        self._hosts = service_names(settings.service, settings.namespace)
        self._lifetimes = Lifetimes(
            timedelta(seconds=settings.cert_lifetime), timedelta(seconds=settings.ca_lifetime)
        )
        self._serving = Keyring()
        self._loaded: tuple[bytes, ...] = ()
        self._due = threading.Event()
        # Nobody trusts this one. It lets probes be answered while the API server is out of reach.
        now = datetime.now(UTC)
        stand_in = issue(make_authority(now, self._lifetimes.leaf), self._hosts, now, self._lifetimes.leaf)
        self.identity = Identity(stand_in.certificate_pem, stand_in.key_pem, self._client_ca())
        watched = [
            (paths.SECRETS, Key(settings.namespace, name)),
            *((resource, Key("", settings.webhook_configuration)) for resource in _CONFIGURATIONS),
        ]
        self.watches: Sequence[Watch[Any]] = [
            watch_one(client, resource, key, _Versioned, lambda _: self._due.set())
            for resource, key in watched
        ]

    def start(self, supervisor: Supervisor) -> None:
        supervisor.follow(self.watches)
        supervisor.run("certificate", self._run)

    def _client_ca(self) -> bytes:
        return read_file(self._settings.client_ca) if self._settings.client_ca else b""

    def _run(self) -> None:
        shortest = min(self._lifetimes.overlap / 2, self._lifetimes.leaf / 10).total_seconds()
        while True:
            self._due.clear()
            try:
                self._reconcile()
                self.error = ""
            except Exception as error:
                self._report(error)
                time.sleep(asked_delay(error))
            time.sleep(_PAUSE_SECONDS)
            self._due.wait(_RETRY_SECONDS if self.error else min(_RESYNC_SECONDS, shortest))

    def _report(self, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == 409:
            self._due.set()  # Another replica was first.
            return
        if str(error) != self.error:
            expected = isinstance(error, ClusterError | CertificateError)
            fields = {"secret": self._name, "error": str(error)}
            log.error("certificate upkeep failed", extra={"fields": fields}, exc_info=not expected)
        self.error = str(error)

    def _reconcile(self) -> None:
        # The configurations are read first, so a caBundle injected after that makes our own patch conflict.
        named = [resource.path(name=self._settings.webhook_configuration) for resource in _CONFIGURATIONS]
        configurations = {path: found for path in named if (found := self._client.get_or_none(path))}
        secret = self._client.get_or_none(f"{self._secrets}/{self._name}")
        data = {key: base64.b64decode(value or "") for key, value in (secret or {}).get("data", {}).items()}
        stored = ring = Keyring.read(data)
        now = datetime.now(UTC)

        version = (
            (secret or {}).get("metadata", {}).get("annotations", {}).get(contract.FORMAT, FORMAT_VERSION)
        )
        if version == FORMAT_VERSION:
            if not ring.can_serve(self._hosts, now) and self._serving.can_serve(self._hosts, now):
                ring = ring.bridged_by(self._serving)
            is_injected = not any(self._outdated(each, ring) for each in configurations.values())
            ring, step = advance(ring, self._hosts, now, self._lifetimes, is_injected=is_injected)
            if ring is not stored:
                self._store(secret, ring)
                log.info(step or "certificate restored", extra={"fields": {"secret": self._name}})
        if ring.can_serve(self._hosts, now):
            self._publish(ring, configurations)
        if version != FORMAT_VERSION:
            raise CertificateError(f"the Secret has format {version!r}, so this release will not renew it")

    def _publish(self, ring: Keyring, configurations: dict[str, Json]) -> None:
        """Serves the keyring's certificate, and has the API server trust its CAs."""
        assert ring.leaf
        pair = ring.leaf.certificate_pem, ring.leaf.key_pem, self._client_ca()
        if pair != self._loaded:
            self.identity.load(*pair)
            self._loaded = pair
            log.info("certificate loaded", extra={"fields": {"expires": self.identity.expires}})
        self._serving = ring
        for path, configuration in configurations.items():
            if webhooks := self._outdated(configuration, ring):
                # We patch only this field, as AKS and GitOps tools have their own ideas about the others.
                version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
                self._client.patch(
                    path, {"metadata": version, "webhooks": webhooks}, kind=STRATEGIC_MERGE_PATCH
                )
                log.info("caBundle injected", extra={"fields": {"kind": configuration["kind"]}})
        self.is_ready = True

    @staticmethod
    def _outdated(configuration: Json, ring: Keyring) -> list[Json]:
        """Returns a patch for each webhook whose caBundle is not this one."""
        bundle = base64.b64encode(ring.bundle).decode()
        return [
            {"name": webhook["name"], "clientConfig": {"caBundle": bundle}}
            for webhook in configuration.get("webhooks", ())
            if webhook["clientConfig"].get("caBundle") != bundle
        ]

    def _store(self, secret: Json | None, ring: Keyring) -> None:
        data = {key: base64.b64encode(value).decode() for key, value in ring.write().items()}
        metadata = {"name": self._name, "annotations": {contract.FORMAT: FORMAT_VERSION}}
        if secret is None:
            self._client.create(self._secrets, {"metadata": metadata, "type": "Opaque", "data": data})
        else:
            metadata["resourceVersion"] = secret["metadata"]["resourceVersion"]
            self._client.patch(f"{self._secrets}/{self._name}", {"metadata": metadata, "data": data})
