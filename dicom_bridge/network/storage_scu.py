"""Send objects to a storage node by C-STORE."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pynetdicom import build_context
from pynetdicom.association import Association

from birads.errors import DensaError, InputError
from dicom_bridge.network import pynetdicom_internals as internals
from dicom_bridge.network.association import PeerError, ScuConfig, open_association
from dicom_bridge.network.peer import RemoteAe

RESULT_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
DUPLICATE = 0x0111

_SUCCESS = 0x0000
_STORED_WITH_WARNING = range(0xB000, 0xC000)


class NotStoredError(DensaError):
    """The node has responded that it did not store the object."""


class ObjectSender(Protocol):
    def store(self, instance: Dataset, may_send: Callable[[], bool]) -> bool:
        """Send one object, if ``may_send`` agrees once the node is connected. Return whether.

        After a PeerError that follows its consent, it is unknown whether the node has the object.
        """


class StorageScu:
    def __init__(self, association: Association, peer: RemoteAe) -> None:
        self._association = association
        self._peer = peer

    def store(self, instance: Dataset | Path, may_send: Callable[[], bool] = lambda: True) -> bool:
        """See `ObjectSender.store`."""
        if not may_send():
            return False
        try:
            status = self._association.send_c_store(instance).get("Status")
        except ValueError:
            name = (
                _class_and_syntax(instance)[0]
                if isinstance(instance, Path)
                else instance.SOPClassUID
            )
            raise NotStoredError(
                f"{self._peer} did not accept {uid.UID(name).name}.", "Allow that class there."
            ) from None
        except RuntimeError:  # the association has ended
            status = None
        if status is None:
            raise PeerError(f"{self._peer} did not answer a C-STORE.", "Check its log.")
        if status not in (_SUCCESS, DUPLICATE) and status not in _STORED_WITH_WARNING:
            raise NotStoredError(
                f"{self._peer} did not accept an object (status {status:04X}).", "Check its log."
            )
        return True


@contextmanager
def open_storage_scu(config: ScuConfig, sop_classes: Iterable[str]) -> Iterator[StorageScu]:
    """Open an association that proposes only these SOP classes, uncompressed."""
    contexts = [build_context(each, list(RESULT_SYNTAXES)) for each in sorted(set(sop_classes))]
    with open_association(config, contexts) as association:
        yield StorageScu(association, config.to)


def send_files(paths: Sequence[Path], ae_title: str, peer: RemoteAe) -> Generator[Path, None, None]:
    """Send files unchanged, as a PACS would, and yield each once it is acknowledged."""
    internals.send_files_without_decoding()
    contexts = [
        build_context(*each) for each in sorted({_class_and_syntax(path) for path in paths})
    ]
    with open_association(ScuConfig(ae_title, peer), contexts) as association:
        for path in paths:
            try:
                StorageScu(association, peer).store(path)
            except DensaError as error:
                raise DensaError(f"{path}: {error.problem}", error.remedy) from None
            yield path


def _class_and_syntax(path: Path) -> tuple[str, str]:
    try:
        meta = read_file_meta_info(path)
        return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID
    except (InvalidDicomError, AttributeError, EOFError):
        raise InputError(
            f"{path} is not a DICOM file with meta information.", "Move it out of the folder."
        ) from None
