"""The fields of a container's status that podshaper reads."""

from datetime import datetime

from msgspec import field

from webhook.kube.pod import Resources, View

OOM_KILLED = "OOMKilled"


class Termination(View, frozen=True):
    """How one run of a container ended."""

    exit_code: int = 0
    reason: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    message: str = ""


class _Running(View, frozen=True):
    started_at: datetime | None = None


class _Waiting(View, frozen=True):
    reason: str = ""


class _State(View, frozen=True):
    running: _Running | None = None
    waiting: _Waiting | None = None
    terminated: Termination | None = None


class ContainerStatus(View, frozen=True):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    image_id: str = field(default="", name="imageID")
    ready: bool = False
    state: _State = _State()
    last_state: _State = _State()
    resources: Resources | None = None  # what the kubelet has given it, which a resize changes only later

    @property
    def terminations(self) -> list[Termination]:
        """Its current and its last termination. One that has restarted shows a kill as its last."""
        return [state.terminated for state in (self.state, self.last_state) if state.terminated]


def unix_time(moment: datetime | None) -> int:
    return int(moment.timestamp()) if moment else 0
