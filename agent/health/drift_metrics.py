"""The drift monitor's metrics for each device, as the daemon last stored them."""

from collections.abc import Iterator

from agent.health.alert_codes import Alert, AlertCode
from birads.frozen_model import FrozenModel
from birads.header import ImageKind, ImageSource
from store.site.shared_state import SharedState, StateKey


class DriftMetrics(FrozenModel):
    """``mix`` has the shares of the categories a to d.

    ``distance`` is the images' median distance from the training data, which is about 1 without
    drift. ``kappa`` is the agreement with the radiologists, on ``labelled`` studies.
    """

    studies: int
    mix: tuple[float, ...]
    distance: float | None
    not_assessed: float | None
    labelled: int
    kappa: float | None


class DeviceDrift(FrozenModel):
    """``compares`` is False while there are too few studies to test for a shift."""

    device: str
    software: str
    kind: ImageKind = ImageKind.TRUE_2D
    studies: int
    last_seen: str
    reference: DriftMetrics
    recent: DriftMetrics
    compares: bool
    findings: tuple[AlertCode, ...]

    @property
    def name(self) -> str:
        return ImageSource(self.device, self.kind).name

    @property
    def title(self) -> str:
        return f"{self.name} (software {self.software})" if self.software else self.name

    def alerts(self) -> Iterator[Alert]:
        recent, reference = self.recent, self.reference
        for code in self.findings:
            problem = {
                AlertCode.INPUTS_SHIFTED: "its images look different from its reference set's",
                AlertCode.MIX_SHIFTED: (
                    f"its mix of a to d has gone from {format_category_mix(reference)} "
                    f"to {format_category_mix(recent)}"
                ),
                AlertCode.NOT_ASSESSED_RISEN: (
                    f"{recent.not_assessed or 0:.0%} of studies are not assessed"
                ),
                AlertCode.AGREEMENT_FALLEN: (
                    f"kappa with the radiologists is {recent.kappa or 0:.2f} "
                    f"on its last {recent.labelled} labelled studies"
                ),
            }[code]
            yield Alert.of(code, f"{self.title}: {problem}.")


DEVICE_DRIFT = StateKey("devices", list[DeviceDrift])


def load_device_drift(shared_state: SharedState) -> list[DeviceDrift]:
    return shared_state.get(DEVICE_DRIFT) or []


def format_category_mix(metrics: DriftMetrics) -> str:
    return "/".join(f"{100 * share:.0f}" for share in metrics.mix) + "%" if metrics.mix else "-"
