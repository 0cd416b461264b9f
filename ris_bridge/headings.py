"""The usual headings of an export's columns."""

import re

from birads.label import Language

HEADINGS = {
    "accession_number": (
        *("accession number", "accession", "accession no", "accession num", "accession nr"),
        *("accession nbr", "accession id", "acc", "acc no", "acc num", "acc nr", "acc number"),
        *("accession-nummer", "zugriffsnummer", "zugangsnummer", "untersuchungsnummer"),
        *("numéro d'accession", "n° d'accession", "numéro d'examen", "n° examen"),
        *("número de acceso", "nº de acceso", "nº acceso", "número de accesión"),
    ),
    "study_instance_uid": ("study instance uid", "study uid", "studien-uid", "suid"),
    "density": (
        *("density", "breast density", "density category", "breast density category"),
        *("breast composition", "composition", "breast tissue composition", "tissue density"),
        *("birads density", "density birads", "acr density", "density acr", "density code"),
        *("mammographic density", "parenchymal density"),
        *("dichte", "brustdichte", "dichtegrad", "acr-dichte", "parenchymdichte", "drüsendichte"),
        *("densité", "densité mammaire", "densidad", "densidad mamaria", "composición mamaria"),
    ),
    "report": (
        *("report", "report text", "full report", "radiology report", "result text", "narrative"),
        *("befund", "befundtext", "compte rendu", "texte du compte rendu"),
        *("informe", "texto del informe"),
    ),
    "race": (*("race", "patient race", "race/ethnicity", "race or ethnicity", "raza"),),
    # These stand in where a file has no column of the kind above.
    "acr": ("acr", "acr category", "acr-typ"),
    "ethnicity": ("ethnicity", "ethnic group", "ethnie", "ethnizität", "etnia"),
}
OPTIONS = {
    "accession_number": "--accession-column",
    "study_instance_uid": "--study-column",
    "density": "--density-column",
    "report": "--report-column",
    "race": "--race-column",
    "acr": "--density-column",
    "ethnicity": "--race-column",
}


def may_be_assessment(heading: str, language: Language | None) -> bool:
    """Whether numerals under this heading, in its plain spelling, could be assessments."""
    if re.search(r"densi|dicht|compos", heading) or (heading[:3], language) == ("acr", "de"):
        return False
    pattern = r"birads|acr|assess|categor|kategor|classif|clasif|result|beurteil|befund|conclus"
    return bool(re.search(pattern, heading))
