"""The content of a TID 1500 report, with a measurement group for the study and for each breast."""

from collections.abc import Sequence

from highdicom import sr
from pydicom.sr.coding import Code

from birads.header import RESULT_MANUFACTURER
from birads.result import BreastResult, Result
from dicom_bridge.results import report_content
from dicom_bridge.results.document import ResultDocument, SourceImage
from dicom_bridge.results.report_content import CATEGORIES, COMPOSITION, STUDY_FINDING

SIDES = {  # CID 244
    "left": Code("7771000", "SCT", "Left"),
    "right": Code("24028007", "SCT", "Right"),
    "both": Code("51440002", "SCT", "Bilateral"),
}
SCORE = Code("DENSA-SCORE", "99DENSA", "Breast density score")  # the standard has no such code

_SCORE_RANGE = Code("{0:3}", "UCUM", "range: 0:3")
_BREAST = Code("76752008", "SCT", "Breast")
_MAMMOGRAPHY = Code("71651007", "SCT", "Mammography")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_COMMENT = Code("121106", "DCM", "Comment")


def measurement_report(document: ResultDocument) -> sr.MeasurementReport:
    result, used = document.result, [each for each in document.sources if each.result.used]
    comments = report_content.study_comments(document)
    side = "both" if len(result.breasts) == 2 else next(iter(result.breasts), None)
    groups = [_measurement_group(document, STUDY_FINDING, side, result, used, comments)]
    for name, breast in result.breasts.items():
        breast_images = [each for each in used if each.result.laterality == name[0].upper()]
        breast_comments = [report_content.score_comment(breast)]
        groups.append(
            _measurement_group(
                document,
                report_content.breast_finding(name),
                name,
                breast,
                breast_images,
                breast_comments,
            )
        )
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=document.device_uid, name=RESULT_MANUFACTURER
    )
    context = sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device))
    return sr.MeasurementReport(context, _MAMMOGRAPHY, groups)


def _measurement_group(
    document: ResultDocument,
    name: str,
    side: str | None,
    finding: Result | BreastResult,
    sources: Sequence[SourceImage],
    comments: Sequence[str],
) -> sr.MeasurementsAndQualitativeEvaluations:
    result, density, score = document.result, finding.density, finding.score
    assert result.model is not None
    tracking_uid = report_content.tracking_uid(document, name)
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(tracking_uid, name),
        algorithm_id=sr.AlgorithmIdentification(RESULT_MANUFACTURER, result.model.id),
        finding_sites=[sr.FindingSite(_BREAST, SIDES[side] if side else None)],
        measurements=None if score is None else [sr.Measurement(SCORE, score, _SCORE_RANGE)],
        qualitative_evaluations=[sr.QualitativeEvaluation(COMPOSITION, CATEGORIES[density])]
        if density
        else None,
        source_images=[
            sr.SourceImageForMeasurementGroup(each.instance.sop_class, each.instance.sop_uid)
            for each in sources
            if each.instance
        ],
    )
    for comment in comments:
        group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, comment, "CONTAINS"))
    return group
