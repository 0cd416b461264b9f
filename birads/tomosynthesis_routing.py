"""Say what PACS should send when a study has only tomosynthesis volumes."""

from collections.abc import Iterable

_PRODUCT_NAMES = {
    "HOLOGIC": "C-View or Intelligent 2D",
    "GE": "V-Preview",
    "SIEMENS": "Insight 2D",
    "FUJIFILM": "S-View",
}


def routing_advice(manufacturers: Iterable[str]) -> str:
    """Name the synthetic 2D view as its manufacturer does, or else as all of them do."""
    words = {word for each in manufacturers for word in each.upper().replace(",", " ").split()}
    names = [name for maker, name in _PRODUCT_NAMES.items() if maker in words]
    return (
        "The study has only tomosynthesis, which is not assessed. Have PACS route the synthetic "
        f"2D view ({', '.join(names or _PRODUCT_NAMES.values())}) or the 2D mammogram."
    )
