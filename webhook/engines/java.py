"""A plain JVM, which is any that no other engine has recognised."""

from collections.abc import Iterator

from webhook.engines.engine import Engine
from webhook.jvm import command
from webhook.jvm.catalogue.matching import Catalogue
from webhook.jvm.environment import Environment
from webhook.jvm.model import Jvm, WorkBudget
from webhook.jvm.override import Override, override_for, override_in
from webhook.jvm.rewrite import HeapSite, flag_sites
from webhook.kube.pod import Container


class Java(Engine):
    """Its heap is found by `jvm.command`, which also has the last word on whether it is a JVM at all."""

    name = "java"
    scripted_kinds = (name,)

    def heap_sites(self, container: Container, jvm: Jvm, budget: WorkBudget) -> Iterator[HeapSite]:
        return flag_sites(container, self.least_heap, budget)

    def override_for(self, container: Container, jvm: Jvm) -> Override | None:
        """One is safe only where the agents have seen that it is."""
        seen = jvm.observed
        least = seen.least_heap if seen and not seen.is_presumed else 0
        is_offered = least or override_in(container)
        return override_for(container, jvm, seen.record.initial if seen else 0, least) if is_offered else None


JAVA = Java()


def is_plainly_no_jvm(container: Container, catalogue: Catalogue, budget: WorkBudget) -> bool:
    """Says whether a container that shows no JVM has a program or an image that is known as none."""
    declared = container.variables
    match = catalogue.match(container, declared, budget)
    argv = container.command and container.command + container.args
    return match.is_no_jvm or command.starts_no_jvm(argv, Environment(container, declared, budget))


def handlers_may_start_jvm(container: Container, budget: WorkBudget) -> bool:
    """Says whether a probe or hook runs anything but programs that are known to be no JVMs."""
    if not (commands := container.handler_commands):
        return False
    env = Environment(container, container.variables, budget)
    # Beside a server's start, keytool is only a brief step. Here it is a second JVM like any other.
    return any("keytool" in " ".join(each) or not command.starts_no_jvm(each, env) for each in commands)
