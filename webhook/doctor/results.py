"""What the doctor says of each link of an install, and how that is printed."""

from dataclasses import dataclass
from typing import Literal

from webhook.cluster.install import Install
from webhook.kube.names import printable

CheckStatus = Literal["ok", "warning", "BROKEN", "not checked"]

REAPPLY = "apply the install again: `kubectl apply -k` your kustomization, or `helm upgrade --reuse-values`"

_LONGEST_LINE = 600


@dataclass(frozen=True)
class CheckResult:
    """The state of one link and, if something is wrong with it, how to fix that."""

    status: CheckStatus
    link: str
    text: str
    fix: str = ""
    details: tuple[str, ...] = ()

    @property
    def is_broken(self) -> bool:
        return self.status == "BROKEN"

    def lines(self) -> list[str]:
        below = [*self.details, *([f"fix: {self.fix}"] if self.fix else [])]
        lines = [f"{self.status:<12} {self.link:<14} {self.text}", *(f"{'':<28}{line}" for line in below)]
        return [*map(_shown, lines)]


def ok(link: str, text: str, *details: str) -> CheckResult:
    return CheckResult("ok", link, text, details=details)


def warning(link: str, text: str, fix: str, *details: str) -> CheckResult:
    return CheckResult("warning", link, text, fix, details)


def broken(link: str, text: str, fix: str, *details: str) -> CheckResult:
    return CheckResult("BROKEN", link, text, fix, details)


def unchecked(link: str, text: str) -> CheckResult:
    """Returns the result for a link that could not be seen, which counts as neither working nor broken."""
    return CheckResult("not checked", link, text)


def logs_of(install: Install) -> str:
    return f"`kubectl -n {install.namespace} logs deploy/{install.service}`"


def _shown(text: str) -> str:
    """Returns a line cut short and escaped, so that the cluster's text cannot steer the terminal."""
    return printable(text[:_LONGEST_LINE]) + ("..." if len(text) > _LONGEST_LINE else "")


def summary(results: list[CheckResult]) -> str:
    """Returns the closing sentence, which says that podshaper works only if every link was checked."""
    if faults := [each.link for each in results if each.is_broken]:
        return f"Broken: {', '.join(faults)}."
    if skipped := [each.link for each in results if each.status == "not checked"]:
        return f"Nothing found broken. Not checked: {', '.join(skipped)}."
    if warned := [each.link for each in results if each.status == "warning"]:
        return f"podshaper is working, with warnings: {', '.join(warned)}."
    return "podshaper is working."
