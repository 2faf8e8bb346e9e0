"""Finds a cluster the way that kubectl does, and loads the credentials for it."""

import atexit
import base64
import os
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from webhook.cluster import SERVICE_ACCOUNT, ClusterError, in_pod
from webhook.cluster.tokens import ExecPlugin, TokenFile, TokenSource


class KubeContext(NamedTuple):
    """The cluster that a command is aimed at. Without files, it is that of the pod that we run in."""

    files: list[Path] | None
    name: str | None
    namespace: str


def find_context(kubeconfig: Path | None, name: str | None) -> KubeContext:
    """Returns the context that kubectl would use, given these two of its flags. It raises ClusterError."""
    try:
        if files := [kubeconfig] if kubeconfig else _default_files():
            return _resolve(files, name)
        if in_pod() and not name:
            return KubeContext(None, None, (SERVICE_ACCOUNT / "namespace").read_text().strip())
    except OSError as error:
        raise ClusterError(str(error)) from None
    looked_in = os.environ.get("KUBECONFIG") or "~/.kube/config"
    raise ClusterError(f"no kubeconfig at {looked_in}: give --kubeconfig, or set KUBECONFIG")


def _default_files() -> list[Path]:
    """Returns the default kubeconfigs that exist. A set KUBECONFIG hides ~/.kube/config in any case."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [file for file in listed or [Path.home() / ".kube" / "config"] if file.exists()]


def _resolve(files: list[Path], name: str | None) -> KubeContext:
    """Chooses the context among these files, and leaves out those that are empty.

    For kubectl, the first file to set a value wins. The Kubernetes client takes the last file's
    current-context, which could be another cluster, so it is never left to choose.
    """
    filled = []
    namespaces: dict[str, str] = {}
    for file in files:
        try:
            if not (config := yaml.safe_load(file.read_bytes())):
                continue
            name = name or str(config.get("current-context") or "")
            for each in config.get("contexts") or ():
                namespaces.setdefault(str(each["name"]), str(each["context"].get("namespace") or "default"))
        except OSError as error:
            raise ClusterError(f"cannot use the kubeconfig {file}: {error.strerror}") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError):
            # The parser's message is left out, as it could quote a token.
            raise ClusterError(f"cannot use the kubeconfig {file}: it is malformed") from None
        filled.append(file)
    if not name or name not in namespaces:
        fault = f"no context {name!r}" if name else "no current context"
        choice = f"; give --context one of {', '.join(map(repr, namespaces))}" if namespaces else ""
        raise ClusterError(f"{fault} in {os.pathsep.join(map(str, files))}{choice}")
    return KubeContext(filled, name, namespaces[name])


def load_credentials(files: Sequence[Path] | None, context: str | None) -> Any:
    """Returns the Kubernetes client's configuration, from merged kubeconfigs or, with None, from the pod.

    A malformed file raises whatever the client's loader trips over.
    """
    import kubernetes  # This takes about a second of CPU, so it waits until it is needed.

    config: Any = kubernetes.config
    configuration = kubernetes.client.Configuration()
    configuration.host = ""  # The default is localhost, which would hide a missing server.
    if files is None:
        config.load_incluster_config(configuration, try_refresh_token=False)
        TokenFile(Path(config.incluster_config.SERVICE_TOKEN_FILENAME)).attach_to(configuration)
    else:
        _load_kubeconfig(files, context, configuration)
    if not configuration.host:
        raise ValueError("its cluster has no server")
    return configuration


def _load_kubeconfig(files: Sequence[Path], context: str | None, configuration: Any) -> None:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    for file in files:
        file.open().close()  # The loader would only say "no configuration found".
    merged = KubeConfigMerger(os.pathsep.join(map(str, files))).config
    loader = KubeConfigLoader(merged, context, config_base_path=None, temp_file_path=str(_inline_directory()))
    chosen = loader.current_context["context"]
    users = merged["users"] if chosen.get("user") and merged.safe_get("users") else None
    entry = users.get_with_name(chosen["user"], safe=True) if users else None
    user = entry["user"] if entry and entry.safe_get("user") else None
    source = user and _take_token_source(user, merged["clusters"].get_with_name(chosen["cluster"])["cluster"])
    loader.load_and_set(configuration)
    _keep_inline_certificates(configuration)
    if source:
        source.attach_to(configuration)
    elif user and user.safe_get("auth-provider") and not (configuration.api_key or configuration.cert_file):
        raise ValueError("its auth-provider gave no token")


def _take_token_source(user: Any, cluster: Any) -> TokenSource | None:
    """Takes the token file and the plugin out of a user's entry, and returns the one that gives its token.

    A plugin that gives a client certificate is run only once, and its certificate is put in the entry.
    """
    folder, fields = Path(user.path).absolute().parent, user.value
    settings = user["exec"] if fields.get("exec") else None
    fields.pop("exec", None)
    if file := fields.pop("tokenFile", None):
        return TokenFile(folder / file, fields.get("token") or "")
    if fields.get("token") or not settings:
        return None
    plugin = ExecPlugin(settings, folder, cluster)
    if plugin.status.get("token"):
        return plugin
    for key, given in (("client-certificate", "clientCertificateData"), ("client-key", "clientKeyData")):
        fields[f"{key}-data"] = base64.b64encode(plugin.status[given].encode()).decode()
    return None


@cache
def _inline_directory() -> Path:
    """Returns the folder that the client makes, if it needs to, for a kubeconfig's inline certificates."""
    path, owner = Path(tempfile.gettempdir(), f"podshaper-{secrets.token_hex(8)}"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)

    return path


def _keep_inline_certificates(configuration: Any) -> None:
    """Gives each inline certificate's file a second name, which lasts as long as this process does.

    The client deletes its own names when any process exits, so a forked worker that ended would leave its
    successor without them.
    """
    for setting in ("ssl_ca_cert", "cert_file", "key_file"):
        if (file := getattr(configuration, setting)) and Path(file).parent == _inline_directory():
            kept = Path(f"{file}.kept")
            if not kept.exists():
                kept.hardlink_to(file)
            setattr(configuration, setting, str(kept))
