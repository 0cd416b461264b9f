"""Compare the recent studies of each device, software version and kind with a reference set."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from agent.health.alert_codes import AlertCode
from agent.health.drift_metrics import DEVICE_DRIFT, DeviceDrift, DriftMetrics
from agent.health.stores import DriftStores
from birads import drift
from birads.calibration import Floats
from birads.density import GRADES
from birads.errors import NotFoundError
from birads.header import ImageSource
from birads.metrics import density_confusion_matrix, linear_kappa
from store.database import timestamp
from store.site.drift_observations import DeviceVersion, Observation
from store.site.label_matches import LabelMatchStore

_RECENT_STUDIES = drift.WINDOWS[-1]
_MAX_STUDIES_SCANNED = 1000  # reports come days after their studies
_DEVICE_RETIRED_AFTER = timedelta(days=30)


def update_device_drift(site: DriftStores) -> None:
    devices = [_measure_drift(site, version) for version in site.drift_observations.sources()]
    site.shared_state.set(DEVICE_DRIFT, devices)


def reset_device_reference(site: DriftStores, device: str, by: str) -> None:
    """Forget a device's observations, so that its next studies become its reference set."""
    with site.db.transaction():
        if not site.drift_observations.forget(device.strip()):
            raise NotFoundError(
                "The monitor knows no such device.", "Copy its name from `densa monitor show`."
            )
        site.audit.record("monitor_reset", device=device[:100], by=by)
    update_device_drift(site)


def _measure_drift(site: DriftStores, version: DeviceVersion) -> DeviceDrift:
    observations = site.drift_observations
    reference = observations.validation_reference(version.source)
    missing = max(drift.REFERENCE_STUDIES - len(reference), 0)
    reference += observations.earliest(version.source, missing, assessed=True)
    # Test patients were all assessed, so the share of unassessed studies has its own baseline.
    baseline = observations.earliest(version.source, drift.REFERENCE_STUDIES, assessed=False)
    latest = observations.latest(version, _MAX_STUDIES_SCANNED)
    labelled = _grade_pairs(site.label_matches, latest)
    stream = [each for each in _without(latest, reference) if each.signature]
    findings = list(_detect_shifts(reference, stream))
    if _has_abstention_risen(reference, baseline, latest):
        findings.append(AlertCode.NOT_ASSESSED_RISEN)
    if _has_agreement_fallen(site, version.source, labelled):
        findings.append(AlertCode.AGREEMENT_FALLEN)
    is_in_use = version.last_seen > timestamp(datetime.now(UTC) - _DEVICE_RETIRED_AFTER)
    return DeviceDrift(
        **vars(version),
        reference=_drift_metrics(reference, baseline, _grade_pairs(site.label_matches, reference)),
        recent=_drift_metrics(
            [each for each in latest if each.signature][-_RECENT_STUDIES:],
            latest[-_RECENT_STUDIES:],
            labelled,
        ),
        compares=len(reference) >= drift.REFERENCE_STUDIES and len(stream) >= drift.WINDOWS[0],
        findings=tuple(findings) if is_in_use else (),
    )


def _detect_shifts(reference: list[Observation], stream: list[Observation]) -> Iterator[AlertCode]:
    if reference and stream:
        signatures = (np.array([each.signature for each in part]) for part in (reference, stream))
        if drift.inputs_have_shifted(*signatures):
            yield AlertCode.INPUTS_SHIFTED
        grades = (np.array([each.grade for each in part]) for part in (reference, stream))
        if drift.has_shifted(*grades):
            yield AlertCode.MIX_SHIFTED


def _has_abstention_risen(
    reference: list[Observation], baseline: list[Observation], latest: list[Observation]
) -> bool:
    """A device that has never had assessed studies is unsupported, and raises no alert."""
    before, after = _abstentions(baseline), _abstentions(_without(latest, baseline))
    last = _abstentions(latest[-drift.WINDOWS[0] :])
    if len(reference) >= len(last) == drift.WINDOWS[0] and last.mean() > 0.8:
        return True
    return drift.has_shifted(before, after) and bool(
        after[-_RECENT_STUDIES:].mean() > before.mean()
    )


def _has_agreement_fallen(
    site: DriftStores, source: ImageSource, labelled: Sequence[tuple[int, int]]
) -> bool:
    """Whether kappa is significantly below validation.min_kappa or the validated interval."""
    if len(labelled) < drift.WINDOWS[0]:
        return False
    min_kappa = site.settings.validation.min_kappa
    report = site.models.validation(site.models.serving_id() or "")
    if report and report.interval and list(report.sources) == [source]:
        min_kappa = max(min_kappa, report.interval[0])
    upper_bound = drift.kappa_upper_bound(*zip(*labelled, strict=True))
    return upper_bound is not None and upper_bound < min_kappa


def _grade_pairs(
    label_matches: LabelMatchStore, observations: list[Observation]
) -> list[tuple[int, int]]:
    """Return the radiologist's and the model's grade for the latest studies that have both.

    An independent label is preferred.
    """
    pairs = []
    for each in reversed(observations):
        if each.grade is None:
            continue
        study = label_matches.study(each.study_uid)
        if study and study.labels.chosen:
            label = study.labels.independent or study.labels.chosen.label
            if label.density:
                pairs.append((label.density.grade, each.grade))
        if len(pairs) == _RECENT_STUDIES:
            break
    return pairs


def _drift_metrics(
    assessed: list[Observation], observed: list[Observation], labelled: list[tuple[int, int]]
) -> DriftMetrics:
    grades = [each.grade for each in assessed]
    distances = [each.signature[0] for each in assessed if each.signature]
    return DriftMetrics(
        studies=len(assessed),
        mix=tuple(grades.count(grade) / len(grades) for grade in range(GRADES) if grades),
        distance=float(np.median(distances)) if distances else None,
        not_assessed=float(_abstentions(observed).mean()) if observed else None,
        labelled=len(labelled),
        kappa=linear_kappa(density_confusion_matrix(*zip(*labelled, strict=True)))
        if labelled
        else None,
    )


def _abstentions(observations: list[Observation]) -> Floats:
    return np.array([each.grade is None for each in observations], np.float64)


def _without(observations: list[Observation], others: list[Observation]) -> list[Observation]:
    ids = {each.id for each in others}
    return [each for each in observations if each.id not in ids]
