"""Finds what a container needs so that its termination message names an OutOfMemoryError.

The end of its log mostly does, but a coordinator's may hold only frames and the lines of its shutdown. So its
JVM is given a hook, which writes the message itself.
"""

import re

from msgspec import Struct

from webhook.budget import spend
from webhook.engines import engine_of
from webhook.jvm import Jvm
from webhook.jvm.errors import HOOK
from webhook.jvm.rewrite import Place, variable_in
from webhook.kube.pod import Container

FROM_LOG = "FallbackToLogsOnError"

_PLAIN_PATH = re.compile(r"[\w./-]{1,200}", re.ASCII)


class MessageNeeds(Struct, frozen=True, gc=False, array_like=True):
    from_log: bool  # Its `terminationMessagePolicy` is to be `FROM_LOG`.
    hook: tuple[Place, str] | None  # a variable with the hook added


def message_needs(container: Container, jvm: Jvm, *, has_caps: bool, is_suspect: bool) -> MessageNeeds | None:
    """Returns None for a container whose exit code says enough, or that has all that it needs.

    A variable in the pod hides one of that name in the image, which may be vital. So one that images are
    known to set is added only if the workload `is_suspect`, and has failed anyway.
    """
    engine = engine_of(jvm)
    if not (jvm.kind in engine.silent_kinds or jvm.direct or jvm.metaspace or has_caps):
        return None
    hook, name, path = None, engine.silent_kinds.get(jvm.kind), container.termination_message_path
    if name and (variable := variable_in(container, name)) and _PLAIN_PATH.fullmatch(path):
        spend(2 + (len(container.env) + len(container.args)) // 4)
        place, text = variable
        hides_nothing = place[1] != name or (name in engine.private_variables and not container.env_from)
        if (hides_nothing or is_suspect) and not container.mentions(HOOK):
            hook = place, f"{text} {HOOK}{path}".lstrip()
    from_log = container.termination_message_policy != FROM_LOG
    return MessageNeeds(from_log, hook) if from_log or hook else None
