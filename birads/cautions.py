"""What a reader should know before she relies on a result."""

from birads.codes import ExplainedCode
from birads.result import Result


class Caution(ExplainedCode):
    """The gravest comes first. The last ones have the codes of an image's warnings."""

    FORCED_MODEL = (
        "forced_model",
        "The model was promoted by force, without passing this site's checks.",
    )
    FEW_VIEWS = "few_views", "The result rests on fewer than the usual four views."
    UNVALIDATED_KIND = "unvalidated_kind", "The model was not validated on this kind of image."
    UNVALIDATED_DEVICE = "unvalidated_device", "The model was not validated on this device."
    NO_WINDOW = "no_window", "An image has no window."
    LOSSY_COMPRESSION = "lossy_compression", "An image is lossy compressed."
    SIGNED_PIXELS = "signed_pixels", "An image has signed pixels."


def cautions_of(result: Result) -> list[Caution]:
    """The one list for the summary, the structured reports, the HL7 message and the console."""
    marks = {
        Caution.FORCED_MODEL: result.forced_model,
        Caution.FEW_VIEWS: result.few_views,
        Caution.UNVALIDATED_KIND: result.unvalidated_kind,
        Caution.UNVALIDATED_DEVICE: result.unvalidated_device,
    }
    warnings = {each for image in result.images if image.used for each in image.warnings}
    return [each for each in Caution if marks.get(each) or each.value in warnings]
