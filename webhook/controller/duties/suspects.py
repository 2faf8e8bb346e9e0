"""Tells the webhook which workloads have failed for no known cause, so that their next runs get a hook."""

import threading

from msgspec.structs import replace

from webhook.budget import BoundedDict
from webhook.controller.manager import Duty, DutyContext
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest, Suspect
from webhook.formats.shares import recent

FORGET_SECONDS = 40 * 86400  # A monthly job's next run comes before this.

_MOST_PENDING = 4096


class SuspectsDuty(Duty):
    name = "suspects"
    interval = 60

    def __init__(self, context: DutyContext) -> None:
        super().__init__(context)
        self._lock = threading.Lock()
        self._pending = BoundedDict[tuple[str, str], Suspect](_MOST_PENDING)

    def note(self, suspect: Suspect) -> None:
        with self._lock:
            known = self._pending.pop(suspect.key, suspect)
            self._pending[suspect.key] = max(suspect, known, key=lambda each: each.seen)
        self.wake()

    def reconcile(self) -> None:
        context, since = self.context, self.context.clock.now() - FORGET_SECONDS
        with self._lock:
            pending = dict(self._pending)

        def with_pending(digest: Digest) -> Digest:
            # A run is cleared only where that says something, as many have a hook all along.
            known = {each.key for each in digest.suspects if not each.is_cleared}
            news = (each for each in pending.values() if each.key in known or not each.is_cleared)
            return replace(digest, suspects=recent((*digest.suspects, *news), since))

        if pending or any(each.seen <= since for each in context.digest.last_good.suspects):
            try:
                context.digest.edit(with_pending)
            except FormatError:  # The digest duty reports this.
                return
        with self._lock:
            for key, each in pending.items():
                if self._pending.get(key) is each:
                    del self._pending[key]
