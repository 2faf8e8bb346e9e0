"""The annotation `podshaper.io/cpu`, in version 1: the CPU request that each container came with and got."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from webhook.budget import spend
from webhook.formats import codec, contract
from webhook.kube.pod import Pod
from webhook.kube.resources import Amounts

Thousandths = Annotated[int, Meta(ge=0, le=1 << 30)]


class CpuRecord(Struct, frozen=True, gc=False):
    """One container's entry, in thousandths of a core. Zero is no request."""

    request: Thousandths
    set: Thousandths

    def original(self, now: Amounts) -> Amounts:
        """Returns what the container would have without us. A request that was changed since is its owner's.

        A limit that is our cut request was copied from that. Under any other that leaves no room for the
        owner's request, ours stays.
        """
        if now.request == now.limit == self.set < self.request:
            return Amounts(self.request, self.request)
        is_ours = now.request == self.set and not 0 < now.limit < self.request
        return Amounts(self.request, now.limit) if is_ours else now


class CpuRecords(Struct, frozen=True, gc=False):
    version: Literal[1]
    containers: dict[str, CpuRecord]


def read_cpu_records(annotation: str | None) -> dict[str, CpuRecord]:
    """Returns what an earlier pass recorded, by container."""
    spend(len(annotation or "") // 8)
    records = codec.decode_or_none(annotation, CpuRecords)
    return records.containers if records else {}


def cpu_records_of(pod: Pod) -> dict[str, CpuRecord]:
    return read_cpu_records((pod.metadata.annotations or {}).get(contract.CPU))
