"""What podshaper asks of an engine."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

from webhook.documents.objects import ManifestObject
from webhook.engines.operators import MadePod
from webhook.formats.history import JvmSizes
from webhook.jvm.configuration import ConfigMaps
from webhook.jvm.environment import Environment
from webhook.jvm.model import Fault, Jvm, Unknown, WorkBudget
from webhook.jvm.override import Override
from webhook.jvm.rewrite import HeapSite
from webhook.kube.paths import Resource
from webhook.kube.pod import Container, EnvVar, Pod
from webhook.kube.status import Termination

Labels = Mapping[str, str]
Variables = dict[str, EnvVar]


class Engine:
    """A program that starts JVMs in pods. A subclass overrides what it has to say, and no more.

    It answers five questions, in the order below. All are asked about tenants' pods, and the first four
    while the API server waits, so an answer does no I/O and pays `env.budget` for any long loop.
    """

    name: ClassVar[str]  # It starts the names of the engine's workloads.
    title: ClassVar[str] = ""
    kinds: ClassVar[Mapping[str, str]] = MappingProxyType({})  # each `Jvm.kind` that it reads, with its title

    # Is this pod, or this container, mine?

    marks: ClassVar[Mapping[str, tuple[str, ...]]] = MappingProxyType({})
    """The labels' values that `has_made` goes by, and so a policy may not write."""

    def has_made(self, labels: Labels) -> bool:
        return False

    def recognise(
        self, container: Container, declared: Variables, labels: Labels, is_last: bool
    ) -> str | None:
        """Returns which of `kinds` a container runs, if any."""
        return None

    # What is its workload?

    runs_to_end: ClassVar[bool] = False  # Its pods are those of a job, and not of a service.
    worker_role: ClassVar[str | None] = None  # the role of the pods that `nearDriver` keeps together
    ordinal_labels: ClassVar[tuple[str, ...]] = ()  # those that `position_of` goes by
    pod_names: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """A pattern for each role's pod names. Group 1 is what a workload's share, and any group 2 a run's."""

    def role_of(self, labels: Labels) -> str:
        return ""

    def workload_of(self, labels: Labels, pod_name: str) -> tuple[str | None, str]:
        """Returns the name of a pod's app, if it shows one, and the words that tell its roles apart."""
        return None, self.role_of(labels)

    def app_of(self, labels: Labels, workload: str) -> str:
        """Returns what the usage report and the caps group a pod by."""
        return workload

    def position_of(self, labels: Labels) -> int:
        """Returns a worker's number within its app, from 1, or zero if it has none."""
        return 0

    # What memory does it state?

    states_overhead: ClassVar[bool] = False  # It sizes its container itself, so a first limit adds no room.
    forking_kinds: ClassVar[tuple[str, ...]] = ()  # Their workers, such as Python's, may dwarf that overhead.
    pool_reserve: ClassVar[int] = 0  # the MiB of the heap that lie outside a memory pool of its own

    def read(self, kind: str, env: Environment) -> Jvm | None:
        """Returns a container's JVM, or raises `Unknown` with the reason why its heap cannot be told.

        None says that a closer look has shown the container not to be the engine's.
        """
        raise Unknown("its engine does not show it")

    def essentials(
        self, kind: str, container: Container, declared: Variables, *, has_files: bool
    ) -> Container | None:
        """Returns the container with only what `read` uses, so that a job's pods are read once."""
        return None

    def unstated_memory(self, jvm: Jvm) -> str:
        """Says what memory shows only in the container's size, and so would be lost by shrinking that."""
        return ""

    # How is that rewritten?

    least_heap: ClassVar[int] = 64  # in MiB
    settings_note: ClassVar[str] = ""  # If its sizes are hard to work out, advice names them, and says this.
    late_kinds: ClassVar[tuple[str, ...]] = ()  # Their heaps are in objects that are made after their pods.

    def least_heap_of(self, jvm: Jvm) -> int:
        return self.least_heap

    def heap_sites(self, container: Container, jvm: Jvm, budget: WorkBudget) -> Iterator[HeapSite]:
        """Yields each text that may set the heap. One counts only once `read` has borne it out."""
        return iter(())

    def override_for(self, container: Container, jvm: Jvm) -> Override | None:
        """Returns the override for a heap that is in none of `heap_sites`, if one is safe."""
        return None

    def likely_heaps(self, container: Container, jvm: Jvm, limit: int) -> tuple[int, int] | None:
        """Returns the heap that usually goes with a limit, and the most that may. All are in MiB.

        It is asked where the pod does not show the heap. With None, that cannot be rewritten anyway.
        """
        return None

    def setting_for(self, jvm: Jvm, sizes: JvmSizes, limit: int) -> str:
        """Says what an owner must set to get some sizes in MiB."""
        own = "the one that it has" if jvm.observed and not jvm.observed.is_stated else jvm.source
        return (
            f"a heap of {sizes.heap}m, with any -Xms no larger and any -Xmn at most half, in place of {own}"
        )

    # What fault does this ending mean?

    scripted_kinds: ClassVar[tuple[str, ...]] = ()  # A script may turn their exit codes into others.
    replaced_kinds: ClassVar[tuple[str, ...]] = ()  # The engine makes a new pod for one that is evicted.
    silent_kinds: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """Their exit codes tell nothing. Each has any variable whose options its start script passes on."""
    private_variables: ClassVar[tuple[str, ...]] = ()  # those of them that images hardly ever set

    def fault_of(self, kind: str, end: Termination) -> Fault | None:
        """Returns what an exit code of the engine's own means. None leaves that to the rules for any JVM."""
        return None

    def relays_errors(self, kind: str, text: str) -> bool:
        """Says whether an error in a log or a trace may be one that another JVM has reported to this one."""
        return False

    # The rest is for the commands, which also see what has no pod yet, or has none left.

    resources: ClassVar[Sequence[tuple[Resource, str]]] = ()  # its operator's kinds, with any short names

    def pods_of(self, found: ManifestObject, name: str) -> list[MadePod] | None:
        """Returns the pods that the engine's operator would make for an object, if it is of its kinds."""
        return None

    def workers_of(self, pod: Pod, config_maps: ConfigMaps) -> Iterator[Pod]:
        """Yields stand-ins for the workers that a pod has started, as those may be gone."""
        return iter(())
