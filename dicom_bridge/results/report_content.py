"""The codes and the sentences that both structured reports have."""

from pydicom import uid
from pydicom.sr.coding import Code

from birads.cautions import cautions_of
from birads.density import Density
from birads.result import BreastResult, Result, kinds_used
from dicom_bridge.results.document import ResultDocument

COMPOSITION = Code("129715009", "SCT", "Breast composition")
CATEGORIES = {  # CID 6000
    Density.A: Code("129716005", "SCT", "Almost entirely fat"),
    Density.B: Code("129717001", "SCT", "Scattered fibroglandular densities"),
    Density.C: Code("129718006", "SCT", "Heterogeneously dense"),
    Density.D: Code("129719003", "SCT", "Extremely dense"),
}
STUDY_FINDING = "Study"


def breast_finding(side: str) -> str:
    return f"{side.title()} breast"


def tracking_uid(document: ResultDocument, finding: str) -> str:
    """The same in each revision, so that a viewer can tell what a finding replaces."""
    return uid.generate_uid(
        entropy_srcs=[document.device_uid, f"{document.result.study_instance_uid}", finding]
    )


def study_comments(document: ResultDocument) -> list[str]:
    result = document.result
    if result.density:
        comments = [f"BI-RADS 5th edition category {result.density}. {result.description}"]
        if result.borderline:
            comments.append("This is a borderline case.")
        comments += [f"Caution: {each.sentence}" for each in cautions_of(result)]
        if kinds := kinds_used(result.images):
            comments.append(f"Kind of image: {', '.join(each.display_name for each in kinds)}.")
    else:
        comments = [f"Not assessed ({result.reason}). {result.detail}"]
        comments += sorted({each.detail or "" for each in result.images} - {"", result.detail})
    comments += filter(None, [score_comment(result), document.replacement_note, result.notice])
    return comments


def score_comment(finding: Result | BreastResult) -> str:
    if not finding.probabilities:
        return ""
    shares = ", ".join(f"{name} {share:.0%}" for name, share in finding.probabilities.items())
    score = "" if finding.score is None else f" Score {finding.score:.2f}, from 0 (a) to 3 (d)."
    return f"Model probabilities: {shares}.{score}"
