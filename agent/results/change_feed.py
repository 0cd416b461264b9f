"""The paged feed of studies whose result or label has changed."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import Field

from agent.delivery.summary_priors import replace_summaries_with_wrong_priors
from agent.delivery.withholding import withholding_draw
from agent.results.current_label import CurrentLabel
from agent.results.feed_cursor import NOW, cursor_position, new_cursor
from agent.results.labelled_studies import LabelledStudy, load_labelled_studies
from agent.results.stores import ResultStores
from agent.results.visibility import Disclosure, ReadChannel, mask_if_withheld, record_disclosures
from birads.frozen_model import FrozenModel
from birads.reasons import Reason
from birads.result import Result
from store.site.change_log import REMOVED, ChangeLogEntry

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 500

_CHECKS_PER_STEP = 500


class StudyChange(FrozenModel):
    """A study's present state. It replaces all that came earlier under the same reference."""

    reference: str = Field(description="The study's random name, as in the audit log.")
    removed: bool = Field(description="The study was erased or has expired. Delete your copy.")
    result: Result | None
    label: CurrentLabel | None


class ChangePage(FrozenModel):
    changes: list[StudyChange]
    cursor: str = Field(description="Store it with the changes, and send it for the next page.")
    more: bool = Field(description="Ask again at once, even if this page is empty.")


@dataclass(frozen=True)
class _Check:
    """An entry and its study's state, from one snapshot."""

    entry: ChangeLogEntry
    study: LabelledStudy | None
    change: StudyChange
    digest: str | None


def update_change_log(site: ResultStores) -> bool:
    """Check one batch of the studies that may have changed, and return whether more are left."""
    share = site.settings.labels.withhold_share
    checks = _check(site, lambda: site.change_log.unchecked(share, _CHECKS_PER_STEP))
    _record(site, checks)
    return len(checks) >= _CHECKS_PER_STEP


def read_changes(site: ResultStores, cursor: str | None, limit: int, by: str) -> ChangePage:
    """Return the changes after a cursor. A read that finds nothing writes nothing."""
    start = 0 if cursor in (None, NOW) else cursor_position(site.audit, cursor or "")
    has_backlog = update_change_log(site)
    if cursor == NOW:
        start, cursor = site.change_log.last_position(), None
    checks = _check(site, lambda: site.change_log.after(start, limit))
    if cursor and not checks:
        return ChangePage(changes=[], cursor=cursor, more=has_backlog)
    # A study that has changed since its entry was placed moves to the end, and comes from there.
    current = [each for each in checks if each.digest == each.entry.digest]
    position = max((each.entry.position or start for each in checks), default=start)
    with site.db.transaction():
        _record(site, [each for each in checks if each.digest != each.entry.digest])
        disclosures = [
            Disclosure(each.study.record, has_density=bool(each.change.result.density))
            for each in current
            if each.study and each.change.result
        ]
        record_disclosures(site, disclosures, by, ReadChannel.FEED)
        return ChangePage(
            changes=[each.change for each in current],
            cursor=new_cursor(site.audit, position),
            more=has_backlog or site.change_log.last_position() > position,
        )


def _check(site: ResultStores, select: Callable[[], list[ChangeLogEntry]]) -> list[_Check]:
    with site.db.snapshot():
        entries = select()
        loaded = load_labelled_studies(site, [each.uid for each in entries if each.uid])
        studies = {each.record.reference: each for each in loaded}
        checks = []
        for entry in entries:
            study = studies.get(entry.reference)
            change = StudyChange(
                reference=entry.reference,
                removed=study is None,
                result=mask_if_withheld(site, study.result) if study else None,
                label=CurrentLabel.of(study.labels) if study else None,
            )
            checks.append(_Check(entry, study, change, _digest(entry, change)))
        return checks


def _digest(entry: ChangeLogEntry, change: StudyChange) -> str | None:
    """None while a study has never had a result. A new field with a default changes no digest."""
    if entry.position is None and (change.result is None or change.result.status == "pending"):
        return None
    if change.removed:
        return REMOVED
    return hashlib.sha256(change.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:24]


def _record(site: ResultStores, checks: Sequence[_Check]) -> None:
    """Only these checks follow every change of a label, so they also look after the summaries."""
    if not checks:
        return
    studies = [each.study for each in checks if each.study]
    with site.db.transaction():
        if doubted := {each.record.uid for each in studies if each.labels.rejected_densities}:
            replace_summaries_with_wrong_priors(site, doubted)
        for each in checks:
            result = each.change.result
            is_withheld = result and result.reason is Reason.WITHHELD
            draw = withholding_draw(site, each.entry.uid or "") if is_withheld else None
            site.change_log.record_check(each.entry, each.digest, draw)
