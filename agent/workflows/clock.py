"""Notice when the host's clock steps, or differs from the coordinator's."""

import logging
import time
from datetime import UTC, datetime, timedelta

from agent.home.site import Site
from agent.workflows.kinds import CLOCK_STEP, SKEW
from store.database import timestamp

log = logging.getLogger(__name__)

TOLERANCE_SECONDS = 30

_REMEMBERED = timedelta(days=1)


class ClockWatch:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._offset = _offset()
        self._release_jobs()

    def step(self) -> None:
        seconds = (now := _offset()) - self._offset
        if abs(seconds) > TOLERANCE_SECONDS:
            log.warning("This host's clock has been set %s.", _step(seconds))
            with self._site.db.transaction():
                self._site.facts.set(CLOCK_STEP, {"seconds": round(seconds), "at": timestamp()})
                self._site.audit.record("clock_stepped", seconds=round(seconds))
                self._release_jobs()
        self._offset = now

    def _release_jobs(self) -> None:
        self._site.queue.shorten_waits(self._site.settings.dicom.quiet_seconds)


def note_skew(site: Site, seconds: float) -> None:
    if (known := site.facts.get(SKEW)) is None or abs(seconds - known) > TOLERANCE_SECONDS / 3:
        site.facts.set(SKEW, round(seconds))


def skew_in_words(seconds: float | None) -> str | None:
    if seconds is None or abs(seconds) <= TOLERANCE_SECONDS:
        return None
    side = "ahead of" if seconds > 0 else "behind"
    return f"This host's clock has a skew: it is {_span(seconds)} {side} the coordinator's."


def troubles(site: Site) -> list[str]:
    """A step is told for a day, unless the coordinator confirms that it has put the clock right."""
    skew, step = site.facts.get(SKEW), site.facts.get(CLOCK_STEP)
    if words := skew_in_words(skew) if site.membership() else None:
        return [words]
    if not step or abs(datetime.now(UTC) - datetime.fromisoformat(step["at"])) > _REMEMBERED:
        return []
    was_mended = skew is not None and site.membership() is not None
    words = f"This host's clock was set {_step(step['seconds'])}, so it may have a skew."
    return [] if was_mended else [words]


def is_in_doubt(site: Site) -> bool:
    return bool(troubles(site))


def _offset() -> float:
    """The boot time clock also counts while the host is suspended, which is no step."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _step(seconds: float) -> str:
    return f"{'forward' if seconds > 0 else 'back'} by {_span(seconds)}"


def _span(seconds: float) -> str:
    return f"{abs(seconds):.0f} s" if abs(seconds) < 120 else f"{abs(seconds) / 60:,.0f} minutes"
