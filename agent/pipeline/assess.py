"""From images to a study's result. PACS, REST and `densa predict` all come through here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from birads import calibration, study_aggregation
from birads.dates import parse_date
from birads.decoded_image import DecodedImage
from birads.density import Density
from birads.few_views import USUAL_VIEWS
from birads.header import ImageHeader, ImageSource, Laterality
from birads.patient_matching import PatientEvidence, are_of_several_patients
from birads.plausibility import recipe_misses_breast
from birads.preprocess import ModelInput
from birads.reasons import Reason
from birads.result import (
    BreastResult,
    ImageResult,
    ImageWarning,
    ModelReference,
    Probabilities,
    Result,
    count_views,
)
from birads.screening import reported_kind
from birads.slices import find_slices, is_slice
from birads.split import header_identity
from birads.tomosynthesis_routing import routing_advice
from inference.backends.base import INT8
from inference.model import Model
from store.queue import Priority

_BREASTS: dict[Laterality, Literal["left", "right"]] = {"L": "left", "R": "right"}
_NOT_FOR_READING = (Reason.TOMOSYNTHESIS, Reason.NOT_A_MAMMOGRAM, Reason.FOR_PROCESSING)


@dataclass(frozen=True)
class ScoredImage:
    """An image without its pixels. Unless a ``reason`` excludes it, it has a model input,
    which scoring replaces with a score."""

    header: ImageHeader | None
    voi: str | None
    reason: Reason | None
    score: float | None = None
    backend: str | None = None
    input: ModelInput | None = None
    evidence: PatientEvidence | None = None

    @property
    def source(self) -> ImageSource | None:
        return self.header.source if self.header else None


def prepare_image(decoded: DecodedImage, model: Model | Reason) -> ScoredImage:
    """Preprocess an image for the model. If there is no model, pass the reason instead."""
    image = ScoredImage(decoded.header, decoded.voi, decoded.reason, evidence=decoded.evidence)
    if decoded.reason or decoded.picture is None:
        return image
    if isinstance(model, Reason):
        return replace(image, reason=model)
    if recipe_misses_breast(decoded.picture, model.manifest.recipe):
        return replace(image, reason=Reason.NO_BREAST)
    return replace(image, input=model.prepare(decoded.picture, decoded.mask))


def score_images(
    prepared: Iterable[ScoredImage], model: Model | Reason, priority: Priority = Priority.LIVE
) -> list[ScoredImage]:
    """Score images as one batch."""
    images = list(prepared)
    if isinstance(model, Model):
        inputs = {index: each.input for index, each in enumerate(images) if each.input is not None}
        sources = [images[index].source for index in inputs]
        values, backend = model.score_all([*inputs.values()], priority, sources)
        for index, value in zip(inputs, values, strict=True):
            if math.isfinite(value):
                images[index] = replace(images[index], input=None, score=value, backend=backend)
            else:
                images[index] = replace(images[index], input=None, reason=Reason.MODEL_FAULT)
    return images


def score_and_assess(
    prepared: Sequence[ScoredImage], model: Model | Reason, priority: Priority = Priority.LIVE
) -> Result:
    """Score and assess a study. Near a cut point, where int8's error could change the category,
    score it again in FP32."""
    result = assess_study(score_images(_without_slices(prepared), model, priority), model)
    is_int8 = result.model is not None and result.model.backend == INT8
    if result.probabilities and is_int8 and isinstance(model, Model) and model.fp32_model:
        distribution = np.array([*result.probabilities.values()])
        if study_aggregation.is_near_cut_point(distribution, model.manifest.dense_line):
            return score_and_assess(prepared, model.fp32_model, priority)
    return result


def assess_study(scored: Iterable[ScoredImage], model: Model | Reason) -> Result:
    """Combine the scores into a result, regardless of the images' order and of duplicates."""
    scored = _without_slices(list(scored))
    unique = {
        image.header.sop_instance_uid if image.header else f"~{position}": image
        for position, image in enumerate(scored)
    }
    images = _prefer_true_2d([unique[key] for key in sorted(unique)])
    headers = [image.header for image in images if image.header]
    common_fields: dict[str, Any] = {
        "study_instance_uid": headers[0].study_instance_uid if headers else None,
        "accession_number": next(filter(None, (each.accession_number for each in headers)), None),
        "study_date": next(filter(None, (parse_date(each.study_date) for each in headers)), None),
    }
    if isinstance(model, Model):
        backend = next(filter(None, (image.backend for image in images)), model.chain.name)
        reference = ModelReference(id=model.manifest.id, backend=backend)
        common_fields |= {"model": reference, "notice": model.manifest.notice}
    reason = (
        Reason.PATIENT_MISMATCH if _has_several_patients(scored) else _not_assessed_reason(images)
    )
    if reason is None and isinstance(model, Model):
        return _assessed_result(images, model, common_fields)
    reason = reason or Reason.NO_MODEL
    return Result(
        **common_fields,
        status="not_assessed",
        reason=reason,
        detail=_not_assessed_detail(reason, images),
        images=tuple(_image_result(image, image.reason or reason, None) for image in images),
    )


def _without_slices(images: Sequence[ScoredImage]) -> list[ScoredImage]:
    slices = find_slices(image.header for image in images)
    return [
        replace(each, reason=Reason.TOMOSYNTHESIS, input=None, score=None)
        if is_slice(each.header, each.reason, slices)
        else each
        for each in images
    ]


def _not_assessed_detail(reason: Reason, images: list[ScoredImage]) -> str:
    volumes = [each.header for each in images if each.reason is Reason.TOMOSYNTHESIS]
    has_2d = any(each.reason not in _NOT_FOR_READING for each in images)
    if reason is Reason.NO_USABLE_IMAGE and volumes and not has_2d:
        return routing_advice(header.manufacturer for header in volumes if header)
    return reason.sentence


def _prefer_true_2d(images: list[ScoredImage]) -> list[ScoredImage]:
    def view(image: ScoredImage, *, synthetic: bool) -> tuple[Laterality | None, str | None] | None:
        acquired = image.header.acquisition if image.header and image.score is not None else None
        return (
            (acquired.laterality, acquired.view)
            if acquired and acquired.synthetic_2d == synthetic
            else None
        )

    true_views = {view(image, synthetic=False) for image in images} - {None}
    return [
        replace(image, reason=Reason.TRUE_2D_PREFERRED, score=None)
        if view(image, synthetic=True) in true_views
        else image
        for image in images
    ]


def _has_several_patients(images: list[ScoredImage]) -> bool:
    ids = {header_identity(image.header) for image in images if image.header}
    return len(ids) > 1 or are_of_several_patients(
        image.evidence for image in images if image.evidence
    )


def _not_assessed_reason(images: list[ScoredImage]) -> Reason | None:
    reasons = {image.reason for image in images}
    for reason in (Reason.PATIENT_MISMATCH, Reason.NO_MODEL, Reason.MODEL_FAULT):
        if reason in reasons:
            return reason
    return None if None in reasons else Reason.NO_USABLE_IMAGE


def _assessed_result(
    images: list[ScoredImage], model: Model, common_fields: dict[str, Any]
) -> Result:
    results, distributions, views = [], [], []
    for image in images:
        distribution = None
        if image.score is not None and image.header and image.header.acquisition.laterality:
            fitted = model.manifest.calibration_for(image.source)
            distribution = calibration.category_probabilities(image.score, fitted)
            distributions.append(distribution)
            views.append((image.header.acquisition.laterality, image.header.acquisition.view))
        results.append(_image_result(image, image.reason, distribution))
    dense_line = model.manifest.dense_line
    breasts = study_aggregation.breast_distributions(np.array(distributions), views, dense_line)
    deciding = study_aggregation.denser_breast(breasts, dense_line)
    density = study_aggregation.median_category(deciding, dense_line)
    return Result(
        **common_fields,
        status="assessed",
        density=density,
        score=study_aggregation.breast_score(deciding, dense_line),
        dense=density.dense,
        borderline=study_aggregation.is_borderline(deciding, dense_line),
        probabilities=_probabilities_by_category(deciding),
        description=density.description if len(breasts) > 1 else density.singular_description,
        breasts={
            _BREASTS[side]: BreastResult(
                density=study_aggregation.median_category(each, dense_line),
                score=study_aggregation.breast_score(each, dense_line),
                probabilities=_probabilities_by_category(each),
            )
            for side, each in breasts.items()
        },
        images=tuple(results),
        few_views=count_views(results) < USUAL_VIEWS,
    )


def _image_result(
    image: ScoredImage, reason: Reason | None, distribution: calibration.Floats | None
) -> ImageResult:
    acquisition = image.header.acquisition if image.header else None
    warnings: list[ImageWarning] = []
    if image.voi == "none":
        warnings.append("no_window")
    if acquisition and acquisition.lossy:
        warnings.append("lossy_compression")
    if acquisition and acquisition.signed:
        warnings.append("signed_pixels")
    return ImageResult(
        sop_instance_uid=image.header.sop_instance_uid if image.header else None,
        laterality=acquisition.laterality if acquisition else None,
        view=acquisition.view if acquisition else None,
        kind=reported_kind(image.header, image.reason),
        used=distribution is not None,
        reason=reason,
        detail=reason.sentence_for(acquisition.view if acquisition else None) if reason else None,
        warnings=tuple(warnings),
        probabilities=None if distribution is None else _probabilities_by_category(distribution),
    )


def _probabilities_by_category(distribution: calibration.Floats) -> Probabilities:
    return {density: round(float(distribution[density.grade]), 8) for density in Density}
