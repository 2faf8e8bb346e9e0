"""The labels and annotations by which the batch schedulers know a job, its queue and its gang."""

from webhook.formats import contract
from webhook.kube import names
from webhook.kube.pod import Metadata, View

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"

YUNIKORN_APP = "yunikorn.apache.org/app-id"
YUNIKORN_QUEUE = "yunikorn.apache.org/queue"
YUNIKORN_GROUP = "yunikorn.apache.org/task-group-name"
YUNIKORN_GROUPS = "yunikorn.apache.org/task-groups"

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_MANAGED = "kueue.x-k8s.io/managed"
KUEUE_PARENT = "kueue.x-k8s.io/pod-suspending-parent"

ANNOTATIONS = frozenset(
    {
        VOLCANO_QUEUE,
        VOLCANO_GROUP,
        YUNIKORN_APP,
        YUNIKORN_QUEUE,
        YUNIKORN_GROUP,
        YUNIKORN_GROUPS,
        KUEUE_PARENT,
    }
)
QUEUE_LABELS = (YUNIKORN_QUEUE, KUEUE_QUEUE, "queue")
OUR_GROUPS = "podshaper-"  # starts the name of every group that podshaper makes

# What handing a pod to a scheduler adds to it. A policy may not match on these.
LABELS_WRITTEN = {"volcano": (), "yunikorn": (YUNIKORN_QUEUE, YUNIKORN_APP), "kueue": (KUEUE_QUEUE,)}
ANNOTATIONS_WRITTEN = {
    "volcano": (VOLCANO_QUEUE, VOLCANO_GROUP),
    "yunikorn": (YUNIKORN_GROUP, YUNIKORN_GROUPS),
    "kueue": (),
}

# `check` and `doctor` name these limits of the schedulers, which podshaper cannot mend.
VOLCANO_GANGS = (
    "a gang needs Volcano 1.12 or later, or its webhook validatepod.volcano.sh turned off, "
    "which refuses a driver whose PodGroup does not exist yet"
)
KUEUE_TEMPLATES = (
    "Kueue charges a Job that has its own queue label by its template, before podshaper sizes its pods; "
    "size such templates with `podshaper mutate`"
)
KUEUE_HELD = "executors that maxExecutors holds still take Kueue's quota; bound them with maxPendingExecutors"
GANG_ORDINALS = (
    "a gang is reserved as if all of its executors were the first, whatever `ordinal` gives the others"
)
TIER_LIMITS = {
    "volcano": "Volcano may call a pod unschedulable while its queue is full, and `after` counts that time",
    "yunikorn": (
        "a gang's placeholders get no tier that has `after`, so the other tiers must hold the whole gang"
    ),
    "kueue": "a flavor's node labels may rule tiers out, and `after` counts from Kueue's admission",
}


class Reservation(View, frozen=True):
    """The annotation by which the webhook tells the controller what a PodGroup must hold."""

    version: int
    min_resources: dict[str, str]


def queue_name(text: str, scheduler: str | None) -> str:
    """Returns `text`, or raises ValueError if the scheduler could have no such queue."""
    names.label_value(text)
    if scheduler in ("volcano", "kueue"):  # Their queues are Kubernetes objects.
        names.object_name(text, f"{scheduler.capitalize()} queue")
    return text


def queue_of(metadata: Metadata) -> str:
    """Returns the queue that a pod names for any scheduler, if any."""
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    given = (
        *map(annotations.get, (VOLCANO_QUEUE, contract.QUEUE)),
        *map(labels.get, (YUNIKORN_QUEUE, KUEUE_QUEUE)),
        annotations.get(YUNIKORN_QUEUE),
        labels.get("queue"),
    )
    return next(filter(None, given), "")[:253]
