"""Read what a tomosynthesis object keeps in its functional groups (PS3.3 C.7.6.16)."""

from pydicom.dataset import Dataset

from dicom_bridge.attributes import get_items


def first_frame_items(dataset: Dataset, macro: str) -> list[Dataset]:
    """Return a macro's items for the first frame: its own, and then the shared ones."""
    return [
        item
        for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
        for group in get_items(dataset, keyword)[:1]
        for item in get_items(group, macro)
        if len(item)
    ]
