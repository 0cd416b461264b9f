"""Whether all is well with a home. The status, the metrics and the console only repeat this."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from agent.health.alert_codes import Alert
from birads.plurals import count_of


class VerdictState(StrEnum):
    """The first that applies counts. The values never change."""

    STOPPED = "stopped"
    NEEDS_ATTENTION = "needs_attention"
    NOT_LIVE = "not_live"
    OK = "ok"


@dataclass(frozen=True)
class Verdict:
    state: VerdictState
    summary: str


def site_verdict(alerts: Sequence[Alert], *, is_running: bool, has_model: bool) -> Verdict:
    not_live = None if has_model else "Not live: there is no serving model, so no study is assessed"
    return _verdict(alerts, not_live, is_running=is_running)


def coordinator_verdict(alerts: Sequence[Alert], *, is_running: bool, has_sites: bool) -> Verdict:
    not_live = None if has_sites else "Not live: no site is enrolled"
    return _verdict(alerts, not_live, is_running=is_running)


def _verdict(alerts: Sequence[Alert], not_live: str | None, *, is_running: bool) -> Verdict:
    if not is_running:
        return Verdict(VerdictState.STOPPED, "The daemon is stopped")
    if alerts:
        things = count_of(len(alerts), "thing needs", "things need")
        return Verdict(VerdictState.NEEDS_ATTENTION, f"{things} attention")
    if not_live:
        return Verdict(VerdictState.NOT_LIVE, not_live)
    return Verdict(VerdictState.OK, "No problems")
