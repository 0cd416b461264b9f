"""Send objects to an archive by STOW-RS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from io import BytesIO
from typing import TYPE_CHECKING

import pydicom
from pydicom.dataset import Dataset

from dicom_bridge.attributes import get_items, get_number, get_text
from dicom_bridge.dicomweb.archive_session import (
    ArchiveConfig,
    ArchiveSession,
    StatusError,
    open_archive_client,
)
from dicom_bridge.dicomweb.http_session import NoAnswerError
from dicom_bridge.network.storage_scu import DUPLICATE, NotStoredError

if TYPE_CHECKING:
    from dicomweb_client import DICOMwebClient

_AZURE_ALREADY_STORED = 45070
# What dicomweb-client and pydicom raise for an answer of another shape.
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, RecursionError)


class _NoLongerDueError(Exception):
    pass


class StowClient:
    """One request for each object, so that the outcome of each is known."""

    def __init__(self, client: "DICOMwebClient", session: ArchiveSession) -> None:
        self._client = client
        self._session = session

    def store(self, instance: Dataset, may_send: Callable[[], bool]) -> bool:
        """See `ObjectSender.store`."""

        def before_body() -> None:
            if not may_send():
                raise _NoLongerDueError

        self._session.before_body = before_body
        url, file = self._session.url, _as_file(instance)
        try:
            status, answer = self._post(file)
            failures = get_items(answer, "FailedSOPSequence")
            failures += get_items(answer, "OtherFailuresSequence")
            reasons = {int(get_number(each, "FailureReason", 0)) for each in failures}
            stored = {
                get_text(each, "ReferencedSOPInstanceUID")
                for each in get_items(answer, "ReferencedSOPSequence")
            }
        except _NoLongerDueError:
            return False
        except _PARSE_ERRORS:
            raise NoAnswerError(f"The answer of {url} cannot be read.", "Check its log.") from None
        if refused := reasons - {DUPLICATE, _AZURE_ALREADY_STORED}:
            raise NotStoredError(
                f"{url} did not accept an object (failure reason {min(refused):04X}).",
                "Check its log, and that it takes that SOP class.",
            )
        if status == HTTPStatus.CONFLICT and not reasons:
            raise NotStoredError(f"{url} did not accept an object (status 409).", "Check its log.")
        if not (status == HTTPStatus.OK or reasons or instance.SOPInstanceUID in stored):
            raise NoAnswerError(f"{url} did not confirm an object.", "Check its log.")
        return True

    def _post(self, file: Dataset) -> tuple[int, Dataset]:
        try:
            return HTTPStatus.OK, self._client.store_instances([file])
        except StatusError as error:
            if error.status in (HTTPStatus.ACCEPTED, HTTPStatus.CONFLICT):
                is_json = error.body.lstrip().startswith(b"{")
                return error.status, Dataset.from_json(error.body) if is_json else Dataset()
            if HTTPStatus.MULTIPLE_CHOICES <= error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise NotStoredError(error.problem, error.remedy) from None
            raise


@contextmanager
def open_stow_client(config: ArchiveConfig) -> Iterator[StowClient]:
    with open_archive_client(config) as (client, session):
        yield StowClient(client, session)


def _as_file(instance: Dataset) -> Dataset:
    """dicomweb-client writes a preamble and meta information only if the data set has them."""
    file = BytesIO()
    instance.save_as(file, enforce_file_format=True)
    return pydicom.dcmread(BytesIO(file.getvalue()))
