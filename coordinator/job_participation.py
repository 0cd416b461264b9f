"""What has happened at each site in a job, and the words for it in the output and the console."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal

from birads.frozen_model import FrozenModel
from birads.plurals import join_names
from coordinator.site_faults import DISCONNECTED, SiteFault, group_sites
from federation.protocol import OutputKind
from federation.refusals import TaskRefusal

_MAX_ABSENCES = 10
_TRAINING = (OutputKind.FEATURE_SUMS, OutputKind.WEIGHTS)
_STEPS = {
    OutputKind.READY: "Left out",
    OutputKind.LOSS: "Left out of validation",
    OutputKind.HISTOGRAM: "Left out of the calibration",
    OutputKind.FITTED: "Left out of the sites' own heads",
    OutputKind.HEAD: "Left out of the ensemble",
    OutputKind.RECEIPT: "Left without the model",
}
_WAITS: dict[str, str] = {
    TaskRefusal.AWAITS_APPROVAL: "approval at",
    TaskRefusal.OFF_HOURS: "the policy.hours of",
}


class Absence(FrozenModel):
    """From ``round`` on, a site did not give ``output``, until it did again if ``is_over``."""

    fault: SiteFault
    output: OutputKind
    round: int
    is_over: bool = False

    @property
    def step(self) -> str:
        is_disconnected = self.fault.code in DISCONNECTED
        if self.output in _TRAINING or (self.output is OutputKind.LOSS and is_disconnected):
            return f"Left out in round {self.round}"
        return _STEPS.get(self.output, "Left out of the evaluation")

    @property
    def keeps_from_training(self) -> bool:
        is_gone = self.fault.code in (*DISCONNECTED, TaskRefusal.DECLINED)
        return not self.is_over and (is_gone or self.output in (*_TRAINING, OutputKind.READY))

    def explains(self, fault: SiteFault) -> bool:
        """Whether the fault is just this absence going on."""
        codes = {self.fault.code, fault.code}
        return not self.is_over and (len(codes) == 1 or codes <= {*DISCONNECTED})

    def is_ended_by(self, output: OutputKind) -> bool:
        """A site that has declined still takes the model, so a receipt ends nothing."""
        if self.is_over or output is OutputKind.RECEIPT:
            return False
        trains_again = output in _TRAINING and self.output in (*_TRAINING, OutputKind.READY)
        return trains_again or output is self.output or self.fault.code in DISCONNECTED


class SiteRecord(FrozenModel):
    """One site's part in a job. ``awaited`` says why the job is waiting for the site."""

    format: Literal[1] = 1
    awaited: SiteFault | None = None
    ready: bool = False
    trained: bool = False
    evaluated: bool = False
    received_model: bool = False
    absences: tuple[Absence, ...] = ()

    @property
    def fault(self) -> SiteFault | None:
        """The cause of the latest absence that is not over."""
        return next((each.fault for each in self.absences[::-1] if not each.is_over), None)


SiteRecords = Mapping[str, SiteRecord]


class JobParticipation:
    """Keeps a job's site records. A change is saved at once, and is said once by `note_changes`."""

    def __init__(
        self,
        note: Callable[[str], None],
        stored: SiteRecords | None = None,
        save: Callable[[str, SiteRecord], None] = lambda *_: None,
    ) -> None:
        self.note = note
        self.records = dict(stored or {})
        self._save = save
        self._left_out: dict[str, Absence] = {}
        self._returned: dict[str, str] = {}
        for site in self.records:
            self._update(site, awaited=None, ready=False)

    def record_wait(self, awaited: Mapping[str, SiteFault], hint: str = "") -> None:
        """Record for whom the job waits now, and name those that it did not wait for before."""
        new = {site: fault for site, fault in awaited.items() if not self._record(site).awaited}
        for site in {*self.records, *awaited}:
            self._update(site, awaited=awaited.get(site))
        if new:
            self.note(" ".join([*_describe_waits(new), hint]).strip())

    def record_answer(self, site: str, output: OutputKind, round_number: int) -> None:
        absences = list(self._record(site).absences)
        if unsaid := self._left_out.pop(site, None):  # it came back in time for the same task
            absences.remove(unsaid)
        for at, absence in enumerate(absences):
            if absence.is_ended_by(output):
                absences[at] = absence.model_copy(update={"is_over": True})
                self._returned[site] = f" in round {round_number}" if output in _TRAINING else ""
        self._update(site, awaited=None, absences=tuple(absences), **_achievement(output))

    def record_fault(
        self, site: str, fault: SiteFault, output: OutputKind, round_number: int
    ) -> None:
        unsaid = self._left_out.pop(site, None)
        absences = [each for each in self._record(site).absences if each != unsaid]
        if not any(each.explains(fault) for each in absences):
            self._left_out[site] = Absence(fault=fault, output=output, round=round_number)
            absences.append(self._left_out[site])
        self._update(site, absences=tuple(absences[-_MAX_ABSENCES:]))

    def note_changes(self, *, say: bool = True) -> None:
        """End a task. Sites that share a cause share a line."""
        lines = list(_describe_absences(self._left_out.items()))
        for when, sites in group_sites(self._returned.items()).items():
            lines.append(f"{join_names(sites)} took part again{when}.")
        self._left_out, self._returned = {}, {}
        for site in self.records:
            self._update(site, awaited=None)
        for line in lines if say else ():
            self.note(line)

    def record_start(
        self, ready: Collection[str], faults: Mapping[str, SiteFault], *, say: bool = True
    ) -> None:
        """Record the sites' last answers to the question whether they are ready."""
        for site in ready:
            self.record_answer(site, OutputKind.READY, 0)
        for site, fault in faults.items():
            self.record_fault(site, fault, OutputKind.READY, 0)
        self._returned.clear()
        if ready:
            self.note(f"Started with {join_names(sorted(ready))}.")
        self.note_changes(say=say)

    def awaiting_approval(self) -> list[str]:
        """Return the sites whose last answer was that the job waits for approval there."""
        faults = {site: record.awaited or record.fault for site, record in self.records.items()}
        return [
            site
            for site, fault in faults.items()
            if fault and fault.code is TaskRefusal.AWAITS_APPROVAL
        ]

    def _record(self, site: str) -> SiteRecord:
        return self.records.get(site) or SiteRecord()

    def _update(self, site: str, **changes: object) -> None:
        if (record := self._record(site).model_copy(update=changes)) != self._record(site):
            self.records[site] = record
            self._save(site, record)


def describe_sites(records: SiteRecords, *, is_running: bool) -> list[str]:
    """Say what the sites are doing or have done, and then who was left out and why."""
    lines = []
    deeds = ((site, _deeds(record, is_running=is_running)) for site, record in records.items())
    for words, sites in group_sites(deeds).items():
        if words:
            verb = "are" if sites[1:] else "is"
            lines.append(f"{join_names(sites)} {words.format(verb)}.")
    if is_running:
        lines += _describe_waits({site: r.awaited for site, r in records.items() if r.awaited})
    absences = ((site, each) for site, record in records.items() for each in record.absences)
    return [*lines, *_describe_absences(absences)]


def _deeds(record: SiteRecord, *, is_running: bool) -> str:
    is_left_out = any(each.keeps_from_training for each in record.absences)
    if is_running and (record.ready or record.trained) and not (is_left_out or record.awaited):
        return "{} taking part"
    done = {
        "trained": record.trained,
        "evaluated": record.evaluated,
        "received the model": record.received_model,
    }
    return join_names(words for words, is_done in done.items() if is_done)


def _achievement(output: OutputKind) -> dict[str, bool]:
    if output in _TRAINING:
        return {"trained": True}
    if output in _STEPS:
        names = {OutputKind.READY: "ready", OutputKind.RECEIPT: "received_model"}
        return {names[output]: True} if output in names else {}
    return {"evaluated": True}


def _describe_absences(absences: Iterable[tuple[str, Absence]]) -> Iterator[str]:
    grouped = group_sites((site, (each.step, each.fault, each.is_over)) for site, each in absences)
    for (step, fault, is_over), sites in grouped.items():
        yield f"{step}{', but back later' if is_over else ''}: {fault.happened_at(sites)}."


def _describe_waits(awaited: Mapping[str, SiteFault]) -> Iterator[str]:
    waits = ((site, _WAITS.get(fault.code)) for site, fault in awaited.items())
    for words, sites in group_sites(waits).items():
        names = join_names(sites)
        yield f"Waiting for {words} {names}." if words else f"Waiting for {names} to return."
