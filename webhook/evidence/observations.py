"""Works out what several sightings of one container's JVM show together, in whatever order they come."""

import math

from msgspec.structs import replace

from webhook.formats.observed import ObservedJvm


def _has_followed(old: ObservedJvm, new: ObservedJvm) -> bool | None:
    """Says whether an -Xmx has moved the way that its limit has, or None if two records cannot tell."""
    if not (old.heap and new.heap) or old.percent or new.percent or old.limit == new.limit:
        return None
    has_risen = (new.limit or math.inf) > (old.limit or math.inf)
    return old.heap != new.heap and has_risen == (new.heap > old.heap)


def following(last: ObservedJvm, first: ObservedJvm) -> ObservedJvm:
    """Returns the first record of new settings, with what the last ones show of a script.

    Otherwise each new image would be raised for the heap that the last raise has led to.
    """
    has_followed = _has_followed(last, first)
    if has_followed is None:
        has_followed = last.is_scripted and last.heap == first.heap
    is_telling = (last.is_scripted or first.limit != first.asked) and not (first.percent or first.is_stated)
    return (
        replace(first, is_scripted=True) if has_followed and is_telling and not last.is_confirmed else first
    )


def merged(known: ObservedJvm, seen: ObservedJvm) -> ObservedJvm:
    """Returns what two records of the same settings show together. Whatever calls for care stays."""

    def rank(record: ObservedJvm) -> tuple[bool, ...]:
        return bool(record.jvms), not record.obstacle, not record.is_brief

    old, new = sorted((known, seen), key=lambda each: (rank(each), each.born, each.heap))
    is_other_image = bool(old.image and new.image) and old.image != new.image
    is_unsteady = old.is_unsteady or new.is_unsteady or is_other_image
    both = replace(new, seen=max(old.seen, new.seen), jvms=max(old.jvms, new.jvms), is_unsteady=is_unsteady)
    if rank(old) < rank(new):
        return both
    has_followed = _has_followed(old, new)
    is_scripted = new.is_scripted or (old.is_scripted if has_followed is None else has_followed)
    is_other_heap = old.percent != new.percent or (old.heap != new.heap and not new.percent)
    is_unexplained = not is_scripted and (is_other_heap or bool(old.is_scripted and old.limit))
    is_steady = not (is_scripted or is_unexplained)
    return replace(
        both,
        is_scripted=is_scripted,
        is_confirmed=is_steady and (old.is_confirmed or new.is_confirmed or has_followed is False),
        is_stated=old.is_stated and new.is_stated,
        is_unsteady=is_unsteady or is_unexplained,
        is_minor=old.is_minor and new.is_minor,
        initial=new.initial or old.initial,
        takes_override=old.takes_override and new.takes_override,
        beside=max(old.beside, new.beside),
    )
