"""The settings of the webhook's server. `podshaper serve --help` describes each one."""

from dataclasses import dataclass
from pathlib import Path

from webhook.process.settings import ProcessSettings, StartError


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ProcessSettings):
    port: int
    workers: int
    service: str
    webhook_configuration: str
    cert_dir: Path | None
    cert_secret: str | None
    cert_lifetime: int  # seconds
    ca_lifetime: int
    client_ca: Path | None
    client_name: tuple[str, ...]
    shutdown_delay: float
    replicas: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cert_dir and self.cert_secret:
            raise StartError("give --cert-dir or --cert-secret, not both")
        if self.client_name and not self.client_ca:
            raise StartError("--client-name needs --client-ca")
        if min(self.cert_lifetime, self.ca_lifetime) < 5:
            raise StartError("--cert-lifetime and --ca-lifetime must be at least 5s")
