"""Flag a result from a device, or a kind of image, that the model was not validated on."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent.home.settings.schema import SiteSettings
from birads.cautions import Caution
from birads.header import ImageHeader, ImageKind, ImageSource
from birads.result import ImageWarning, Result
from inference.registry import ModelRegistry
from inference.validation_report import ValidationReport


@dataclass(frozen=True)
class ValidatedSources:
    """What had enough patients in a validation. ``devices`` is None if it recorded none."""

    devices: set[str] | None
    sources: set[ImageSource]

    @classmethod
    def of(cls, report: ValidationReport | None, min_patients: int) -> "ValidatedSources":
        if report is None:
            return cls(set(), set())
        if report.agreement.patients and not report.devices:
            return cls(None, set())
        return cls(
            {name for name, each in report.devices.items() if each.patients >= min_patients},
            {source for source, each in report.sources.items() if each.patients >= min_patients},
        )

    def warnings(self, source: ImageSource) -> list[ImageWarning]:
        """On a validated device, the kind must be validated there. On another, on any device."""
        if self.devices is None:
            return [] if source.kind is ImageKind.TRUE_2D else ["unvalidated_kind"]
        if source.device in self.devices:
            return [] if source in self.sources else ["unvalidated_kind"]
        if any(each.kind is source.kind for each in self.sources):
            return ["unvalidated_device"]
        return ["unvalidated_device", "unvalidated_kind"]


def flag_unvalidated_sources(
    settings: SiteSettings,
    models: ModelRegistry,
    result: Result,
    headers: Iterable[ImageHeader | None],
) -> Result:
    """Flag the images and the result, and add to the notice that every object and message has."""
    if not (result.model and result.density):
        return result
    validated = ValidatedSources.of(
        models.validation(result.model.id), settings.validation.min_source_patients
    )
    found = {each.sop_instance_uid: validated.warnings(each.source) for each in headers if each}
    images = tuple(
        image.model_copy(update={"warnings": (*image.warnings, *found[image.sop_instance_uid])})
        if image.used and image.sop_instance_uid
        else image
        for image in result.images
    )
    is_new_device = any("unvalidated_device" in image.warnings for image in images)
    kinds = {image.kind for image in images if image.kind and "unvalidated_kind" in image.warnings}
    notices = [Caution.UNVALIDATED_DEVICE.sentence] if is_new_device else []
    if kinds:
        names = " or ".join(kind.display_name for kind in sorted(kinds))
        where = "" if is_new_device else " from this device"
        notices.append(f"The model was not validated on {names} images{where}.")
    is_known = validated.devices is not None
    return result.model_copy(
        update={
            "images": images,
            "unvalidated_device": is_new_device if is_known else None,
            "unvalidated_kind": bool(kinds) if is_known or kinds else None,
            "notice": " ".join([*notices, result.notice]),
        }
    )
