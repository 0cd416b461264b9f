"""C-FIND, C-MOVE and C-GET on one association."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association

from dicom_bridge.network.association import PeerError, ScuConfig, open_association
from dicom_bridge.network.store_handler import StoreHandler
from dicom_bridge.query_retrieve.archive import (
    MAX_FIND_MATCHES,
    RETRIEVE_SECONDS,
    Archive,
    Matches,
    QueryRetrieveError,
)

RetrieveMethod = Literal["move", "get"]

STUDY_ROOT_FIND = uid.UID("1.2.840.10008.5.1.4.1.2.2.1")
STUDY_ROOT_RETRIEVE = {
    "move": uid.UID("1.2.840.10008.5.1.4.1.2.2.2"),
    "get": uid.UID("1.2.840.10008.5.1.4.1.2.2.3"),
}
QUERY_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
# The other objects in a breast study. An archive may end a C-GET at an object that it cannot send.
OTHER_STORAGE_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.UltrasoundImageStorage,
    uid.UltrasoundMultiFrameImageStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.MammographyCADSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.RawDataStorage,
)

_PENDING = (0xFF00, 0xFF01)
_TRUNCATED_STATUSES = (0xFE00, *range(0xA700, 0xA800), *range(0xB000, 0xC000))
_UNKNOWN_DESTINATION = 0xA801
_LOW_PRIORITY = 2


class QueryRetrieveScu(Archive):
    def __init__(
        self, association: Association, scu_config: ScuConfig, method: RetrieveMethod = "move"
    ) -> None:
        self._method = method
        self._association = association
        self._config = scu_config

    def retrieve(self, study: str, series: str | None) -> None:
        association, method = self._association, self._method
        peer, own_ae_title = self._config.to, self._config.ae_title
        keys = {"StudyInstanceUID": study}
        if series:
            keys["SeriesInstanceUID"] = series
        identifier = _identifier("SERIES" if series else "STUDY", keys)
        association.dimse_timeout = association.network_timeout = RETRIEVE_SECONDS
        with self._requesting(STUDY_ROOT_RETRIEVE[method]):
            if method == "move":
                responses = association.send_c_move(
                    identifier, own_ae_title, STUDY_ROOT_RETRIEVE[method], priority=_LOW_PRIORITY
                )
            else:
                responses = association.send_c_get(
                    identifier, STUDY_ROOT_RETRIEVE[method], priority=_LOW_PRIORITY
                )
            status = None
            for response, _ in responses:
                status = response.get("Status")
        remedy = (
            f"Check that it knows {own_ae_title} as a destination, and is listed in dicom.pacs."
        )
        if status == _UNKNOWN_DESTINATION:
            raise PeerError(f"{peer} does not know where {own_ae_title} is.", remedy)
        if status is None:
            raise self._abort(f"did not answer a C-{method.upper()}")
        if status != 0:
            raise QueryRetrieveError(
                f"{peer} answered {status:04X} to a C-{method.upper()}.",
                remedy if method == "move" else "Check its log, or try --method move.",
            )

    def nothing_arrived_error(self) -> QueryRetrieveError:
        return QueryRetrieveError(
            f"{self._config.to} reports success, but nothing has arrived.",
            f"Check that its entry for {self._config.ae_title} leads to this host and port.",
        )

    def _find(self, level: str, **keys: str) -> Matches:
        matches: list[Dataset] = []
        status = None
        with self._requesting(STUDY_ROOT_FIND):
            for response, match in self._association.send_c_find(
                _identifier(level, keys), STUDY_ROOT_FIND
            ):
                status = response.get("Status")
                if status in _PENDING and match is not None and len(matches) < MAX_FIND_MATCHES:
                    matches.append(match)
                    if len(matches) == MAX_FIND_MATCHES:
                        self._association.send_c_cancel(1, query_model=STUDY_ROOT_FIND)
        peer = self._config.to
        if status is None:
            raise self._abort("did not answer a C-FIND")
        if status and status not in _TRUNCATED_STATUSES and not matches:
            raise QueryRetrieveError(
                f"{peer} answered {status:04X} to a C-FIND.",
                f"Check its log, and that it lets {self._config.ae_title} query.",
            )
        return Matches(matches, cut_short=bool(status) or len(matches) == MAX_FIND_MATCHES)

    @contextmanager
    def _requesting(self, service: uid.UID) -> Iterator[None]:
        peer = self._config.to
        if all(each.abstract_syntax != service for each in self._association.accepted_contexts):
            raise PeerError(
                f"{peer} did not accept {service.name}.",
                f"Allow that there for {self._config.ae_title}, or change backfill.method.",
            )
        try:
            yield
        except RuntimeError:  # the association has ended
            raise self._abort("has closed the association") from None

    def _abort(self, cause: str) -> QueryRetrieveError:
        self.is_open = False
        self._association.abort()
        return QueryRetrieveError(f"{self._config.to} {cause}.", "Check its log.")


@contextmanager
def open_find_scu(scu_config: ScuConfig) -> Iterator[QueryRetrieveScu]:
    with open_association(
        scu_config, [build_context(STUDY_ROOT_FIND, [*QUERY_SYNTAXES])]
    ) as association:
        yield QueryRetrieveScu(association, scu_config)


@contextmanager
def open_retrieve_scu(
    scu_config: ScuConfig,
    method: RetrieveMethod,
    handler: StoreHandler,
    classes: Sequence[str],
    syntaxes: Sequence[str],
) -> Iterator[QueryRetrieveScu]:
    contexts = [
        build_context(each, [*QUERY_SYNTAXES])
        for each in (STUDY_ROOT_FIND, STUDY_ROOT_RETRIEVE[method])
    ]
    roles: list[Any] = []
    if method == "get":
        # A context for each syntax, so that PACS can send each image as it has stored it.
        contexts += [build_context(each, syntax) for each in classes for syntax in syntaxes]
        others = [each for each in OTHER_STORAGE_CLASSES if each not in classes]
        contexts += [build_context(each, [*syntaxes]) for each in others]
        roles = [build_role(each, scp_role=True) for each in (*classes, *others)]
    with open_association(
        scu_config, contexts, roles, [(evt.EVT_C_STORE, handler.store)]
    ) as association:
        yield QueryRetrieveScu(association, scu_config, method)


def _identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        vr = dictionary_VR(keyword)
        identifier.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
    return identifier
