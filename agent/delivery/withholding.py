"""Which results are withheld from readers, so that their labels stay independent of Densa."""

from agent.delivery.stores import DeliveryStores
from birads.result import Result


def is_withheld(site: DeliveryStores, result: Result) -> bool:
    """A keyed hash of the study's UID selects it. A study that was shown is never withheld."""
    uid, share = result.study_instance_uid or "", site.settings.labels.withhold_share
    is_selected = share > 0 and withholding_draw(site, uid) < share
    return is_selected and result.status == "assessed" and not site.studies.was_shown(uid)


def withholding_draw(site: DeliveryStores, uid: str) -> float:
    """A study is selected while labels.withhold_share is above this number."""
    return site.keyed_fraction(f"withhold {uid}".encode())
