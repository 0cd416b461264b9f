"""The content of a Mammography CAD SR: TID 4000, with a finding for the study and for each breast.

The templates are not extensible, and their order is significant. They have no row for a finding's
side or for a comment on it. So a tracking identifier names each finding, and all text is in the
overall impression.
"""

from collections.abc import Sequence

from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from birads.density import Density
from birads.header import RESULT_MANUFACTURER
from dicom_bridge.results import report_content
from dicom_bridge.results.document import ResultDocument, SourceImage
from dicom_bridge.results.report_content import CATEGORIES, COMPOSITION

SIDES = {  # CID 6022
    "L": Code("80248007", "SCT", "Left breast"),
    "R": Code("73056007", "SCT", "Right breast"),
}
VIEWS = {  # CID 4014
    "CC": Code("399162004", "SCT", "cranio-caudal"),
    "MLO": Code("399368009", "SCT", "medio-lateral oblique"),
    "ML": Code("399260004", "SCT", "medio-lateral"),
    "LM": Code("399352003", "SCT", "latero-medial"),
    "LMO": Code("399099002", "SCT", "latero-medial oblique"),
    "FB": Code("399196006", "SCT", "caudo-cranial"),
    "SIO": Code("399188001", "SCT", "superolateral to inferomedial oblique"),
    "XCCL": Code("399192008", "SCT", "cranio-caudal exaggerated laterally"),
    "XCCM": Code("399101009", "SCT", "cranio-caudal exaggerated medially"),
}

_CONTAINS = "CONTAINS"
_ACQUISITION = "HAS ACQ CONTEXT"
_MODIFIER = "HAS CONCEPT MOD"
_CONTEXT = "HAS OBS CONTEXT"
_PROPERTY = "HAS PROPERTIES"
_INFERRED = "INFERRED FROM"

_REQUIRED = Code("111150", "DCM", "Presentation Required: Rendering device is expected to present")
_OPTIONAL = Code("111151", "DCM", "Presentation Optional: Rendering device may present")
_NOT_ATTEMPTED = Code("111225", "DCM", "Not Attempted")
_LIBRARY_POSITION = (1, 2)  # the root's second child


def library_images(document: ResultDocument) -> list[SourceImage]:
    """The images that were scored or, without a density, all that could not be."""
    is_assessed = document.result.density is not None
    return [
        each
        for each in document.sources
        if each.instance and (each.result.used if is_assessed else _has_pixels(each))
    ]


def cad_content(document: ResultDocument) -> Dataset:
    root = _container(_CONTAINS, "111036", "Mammography CAD Report")
    del root.RelationshipType
    template = Dataset()
    template.MappingResource, template.TemplateIdentifier = "DCMR", "4000"
    root.ContentTemplateSequence = [template]
    images, english = library_images(document), Code("en", "RFC5646", "English")
    return _with(
        root,
        _code(_MODIFIER, "121049", "Language of Content Item and Descendants", english),
        _container(_CONTAINS, "111028", "Image Library", *map(_library_entry, images)),
        _overall_impression(document),
        _code(_CONTAINS, "111064", "Summary of Detections", _NOT_ATTEMPTED),
        _summary_of_analyses(document, len(images)),
    )


def _has_pixels(source: SourceImage) -> bool:
    return bool(source.decoded.header and source.decoded.header.acquisition.rows)


def _library_entry(source: SourceImage) -> Dataset:
    """TID 4020. Its IMAGE item has no concept name."""
    assert source.instance is not None
    image, context = source.result, []
    if image.laterality:
        context.append(_code(_ACQUISITION, "111027", "Image Laterality", SIDES[image.laterality]))
    if image.view in VIEWS:
        context.append(_code(_ACQUISITION, "111031", "Image View", VIEWS[image.view]))
    entry = Dataset()
    entry.RelationshipType, entry.ValueType = _CONTAINS, "IMAGE"
    entry.ReferencedSOPSequence = [source.instance.reference()]
    return _with(entry, *context)


def _overall_impression(document: ResultDocument) -> Dataset:
    """TID 4001. A viewer that cannot tell the breasts apart need show only the study's finding."""
    result, findings = document.result, []
    lines = report_content.study_comments(document)
    if result.density:
        findings = [_impression(document, report_content.STUDY_FINDING, result.density, _REQUIRED)]
        outcome = Code("111242", "DCM", "All algorithms succeeded; with findings")
    else:
        outcome = Code("111245", "DCM", "No algorithms succeeded; without findings")
    for side, breast in result.breasts.items():
        name = report_content.breast_finding(side)
        findings.append(_impression(document, name, breast.density, _OPTIONAL))
        scores = report_content.score_comment(breast)
        lines.insert(-1, f"{name}: category {breast.density}. {scores}")
    return _code(
        _CONTAINS,
        "111017",
        "CAD Processing and Findings Summary",
        outcome,
        _text(_PROPERTY, "111033", "Impression Description", "\r\n".join(lines)),
        *_algorithm(document),
        *findings,
    )


def _impression(document: ResultDocument, name: str, density: Density, intent: Code) -> Dataset:
    """TID 4003, with TID 4006 and 4007."""
    tracking_uid = report_content.tracking_uid(document, name)
    finding = _code(
        _CONTAINS,
        "111059",
        "Single Image Finding",
        COMPOSITION,
        _rendering_intent(intent),
        _text(_CONTEXT, "112039", "Tracking Identifier", name),
        sr.UIDRefContentItem(
            Code("112040", "DCM", "Tracking Unique Identifier"), tracking_uid, _CONTEXT
        ),
        *_algorithm(document),
        sr.CodeContentItem(COMPOSITION, CATEGORIES[density], _PROPERTY),
    )
    title = "Individual Impression/Recommendation"
    return _container(_INFERRED, "111034", title, _rendering_intent(intent), finding)


def _summary_of_analyses(document: ResultDocument, images: int) -> Dataset:
    """TID 4016 and 4018. An analysis must name its images."""
    composition = Code("133890006", "SCT", "Breast composition analysis")
    properties = *_algorithm(document), *map(_library_reference, range(images))
    analysis = _code(_CONTAINS, "111004", "Analysis Performed", composition, *properties)
    if not images:
        outcome, details = _NOT_ATTEMPTED, []
    elif document.result.density:
        outcome = Code("111222", "DCM", "Succeeded")
        details = [_container(_INFERRED, "111062", "Successful Analyses", analysis)]
    else:
        outcome = Code("111224", "DCM", "Failed")
        details = [_container(_INFERRED, "111024", "Failed Analyses", analysis)]
    return _code(_CONTAINS, "111065", "Summary of Analyses", outcome, *details)


def _library_reference(index: int) -> Dataset:
    reference = Dataset()
    reference.RelationshipType = _PROPERTY
    reference.ReferencedContentItemIdentifier = [*_LIBRARY_POSITION, index + 1]
    return reference


def _algorithm(document: ResultDocument) -> Sequence[Dataset]:
    """TID 4019."""
    assert document.result.model is not None
    return (
        _text(_PROPERTY, "111001", "Algorithm Name", RESULT_MANUFACTURER),
        _text(_PROPERTY, "111003", "Algorithm Version", document.result.model.id),
    )


def _rendering_intent(intent: Code) -> Dataset:
    return _code(_MODIFIER, "111056", "Rendering Intent", intent)


def _container(relationship: str, code: str, name: str, *items: Dataset) -> Dataset:
    container = sr.ContainerContentItem(
        Code(code, "DCM", name), is_content_continuous=False, relationship_type=relationship
    )
    return _with(container, *items)


def _code(relationship: str, code: str, name: str, value: Code, *items: Dataset) -> Dataset:
    return _with(sr.CodeContentItem(Code(code, "DCM", name), value, relationship), *items)


def _text(relationship: str, code: str, name: str, text: str) -> Dataset:
    return sr.TextContentItem(Code(code, "DCM", name), text, relationship)


def _with(parent: Dataset, *items: Dataset) -> Dataset:
    """A plain copy, since highdicom's items take no child without a name or by reference."""
    parent = Dataset(parent)
    if items:
        parent.ContentSequence = list(items)
    return parent
