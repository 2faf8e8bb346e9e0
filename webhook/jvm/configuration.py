"""Finds the variables and files that a container gets from ConfigMaps.

It sees only what `formats.configmap` has kept of each. A Secret or an unseen ConfigMap is never read, so both
are noted as places where a heap may hide.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress, count
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from webhook.formats.configmap import unpack
from webhook.jvm.model import WorkBudget
from webhook.kube.pod import Container, EnvFrom, EnvVar, FileSource, Projection, Volume, VolumeMount

ConfigMaps = Mapping[str, bytes]
"""The ConfigMaps of the pod's namespace by name, each as `formats.configmap` keeps it."""

_NO_VOLUME = Volume()
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"  # Nearly every container mounts this.
_CONFIGURATION_FOLDER = re.compile(r"conf|etc/|/bin|jvm|opt(?:s|ions)", re.IGNORECASE)


class Configuration(Struct, frozen=True, gc=False, array_like=True):
    """What a container is given beside its own spec."""

    files: tuple[tuple[str, str], ...] = ()  # each path, with what is kept of its text
    unread_config_maps: tuple[str, ...] = ()  # These two hold the paths at which they are mounted.
    secrets: tuple[str, ...] = ()
    hides_variables: bool = False  # An `envFrom` names a Secret, or a ConfigMap that was not read.

    def matching(self, globs: Iterable[str], budget: WorkBudget) -> list[tuple[str, str]]:
        """Returns the files whose paths end as one of the globs says, in the order of the globs."""
        return [file for glob in globs for file in self.files if _matches(file[0], _anywhere(glob), budget)]

    def may_hide(self, globs: Iterable[str], budget: WorkBudget) -> bool:
        """Says whether a file that matches one of the globs may be in a mount that was not read."""
        unread = self.secrets + self.unread_config_maps
        for glob in map(_anywhere, globs):
            patterns = {glob, glob.rpartition("/")[0]} - {"*"}
            if any(_matches(path, each, budget) for path in unread for each in patterns):
                return True
            if any(map(_CONFIGURATION_FOLDER.search, self.unread_config_maps)):
                return True
        return False


NO_CONFIGURATION = Configuration()


def _matches(path: str, glob: str, budget: WorkBudget) -> bool:
    budget.spend(1 + len(path) // 16)
    return fnmatchcase(path, glob)


def _anywhere(glob: str) -> str:
    return glob if glob.startswith("/") else f"*/{glob}"


def settings_in(text: str) -> dict[str, str]:
    """Returns the `name: value` lines of a file. Where a name is repeated, the last one counts."""
    pairs = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, colon, value in pairs if colon and name[:1] != "-"}


def with_variables(container: Container, config_maps: ConfigMaps, budget: WorkBudget) -> Container:
    """Returns the container with what is kept of its `envFrom` and `valueFrom` variables written out."""
    variables = []
    for source in container.env_from:
        settings = _variables(source, config_maps, budget) or {}
        budget.spend(1 + len(settings) // 4)
        variables += [EnvVar(source.prefix[:256] + name, value) for name, value in settings.items()]
    is_changed, own = bool(variables), list(container.env)
    for at in compress(count(), map(attrgetter("value_from"), own)):
        budget.spend(1)
        key = (origin := own[at].value_from) and origin.config_map_key_ref
        if key and (value := (_settings(key.name, config_maps, budget) or {}).get(key.key)) is not None:
            own[at], is_changed = EnvVar(own[at].name, value), True
    return replace(container, env=(*variables, *own)) if is_changed else container


def replaceable_variables(container: Container, config_maps: ConfigMaps, budget: WorkBudget) -> set[str]:
    """Returns the variables from ConfigMaps that a later `envFrom`, which was not read, may replace."""
    safe: set[str] = set()
    replaceable: set[str] = set()
    for source in container.env_from:
        budget.spend(1 + len(safe) // 4)
        if (settings := _variables(source, config_maps, budget)) is None:
            replaceable |= {name for name in safe if name.startswith(source.prefix)}
        else:
            names = {source.prefix[:256] + name for name in settings}
            safe |= names
            replaceable -= names
    return replaceable.difference(entry.name for entry in container.env)


def configuration_of(
    container: Container, volumes: tuple[Volume, ...], config_maps: ConfigMaps, budget: WorkBudget
) -> Configuration:
    """Returns the container's mounted files, and the places that could not be read."""
    mounts = container.volume_mounts
    if not (container.env_from or mounts[1:] or (mounts and mounts[0].mount_path != _TOKEN_FOLDER)):
        return NO_CONFIGURATION
    budget.spend(len(volumes) // 8 + (len(mounts) + len(container.env_from)) // 2)
    files: list[tuple[str, str]] = []
    unread, secrets = [], []
    by_name = {volume.name: volume for volume in volumes}
    for mount in mounts:
        volume = by_name.get(mount.name, _NO_VOLUME)
        parts: Sequence[Volume | Projection] = volume.projected.sources if volume.projected else (volume,)
        budget.spend(len(parts) // 4, len(mount.mount_path) * len(parts))
        for part in parts:
            if part.secret:
                secrets.append(mount.mount_path)
            elif part.config_map and part.config_map.name != "kube-root-ca.crt":  # Every pod mounts this.
                if (settings := _settings(part.config_map.name, config_maps, budget)) is None:
                    unread.append(mount.mount_path)
                else:
                    items = part.config_map.items
                    budget.spend(count := len(settings) + len(items))
                    texts = (len(each.path) + len(settings.get(each.key, "")) for each in items)
                    budget.spend(0, count * (len(mount.mount_path) + len(mount.sub_path)) + sum(texts))
                    files += _mounted(part.config_map, settings, mount)
    hides_variables = any(_variables(each, config_maps, budget) is None for each in container.env_from)
    return Configuration(tuple(sorted(files)), tuple(unread), tuple(secrets), hides_variables)


def _variables(source: EnvFrom, config_maps: ConfigMaps, budget: WorkBudget) -> Mapping[str, str] | None:
    return _settings(source.config_map_ref.name, config_maps, budget) if source.config_map_ref else None


def _settings(name: str, config_maps: ConfigMaps, budget: WorkBudget) -> Mapping[str, str] | None:
    if not (fact := config_maps.get(name)):
        return None
    budget.spend(len(fact) // 64)
    return unpack(fact)


def _mounted(
    source: FileSource, settings: Mapping[str, str], mount: VolumeMount
) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each kept entry that the mount shows."""
    items = [(each.key, each.path) for each in source.items] or [(key, key) for key in settings]
    root, inner = mount.mount_path.rstrip("/"), mount.sub_path.strip("/")
    for key, path in items:
        if key in settings and (not inner or f"{path}/".startswith(f"{inner}/")):
            yield root + (path.removeprefix(inner) if inner else f"/{path}"), settings[key]
