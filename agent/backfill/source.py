"""The archive that a backfill fetches from, and how it is called."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from agent.backfill.request import BackfillRequest, check_source
from agent.backfill.stores import BackfillStores
from agent.delivery.pacs_route import route_to_archive, route_to_pacs
from dicom_bridge.dicomweb.url import is_url
from dicom_bridge.network.store_handler import StoreHandler
from dicom_bridge.query_retrieve.archive import Archive
from dicom_bridge.query_retrieve.client import open_find_scu, open_retrieve_scu
from dicom_bridge.screening import eligible_sop_classes

OpenArchive = Callable[[], AbstractContextManager[Archive]]


@dataclass(frozen=True)
class BackfillSource:
    """``classes`` are the SOP classes that are worth retrieving."""

    open_to_search: OpenArchive
    open_to_retrieve: OpenArchive
    classes: Sequence[str]


def backfill_source(
    site: BackfillStores, request: BackfillRequest, intake: StoreHandler, syntaxes: Sequence[str]
) -> BackfillSource:
    settings, pacs = site.settings, check_source(site, request)
    classes = eligible_sop_classes(settings.screening)
    if is_url(pacs):
        from dicom_bridge.dicomweb.archive import open_dicomweb_archive

        connect = partial(open_dicomweb_archive, route_to_archive(site, pacs), intake)
        return BackfillSource(connect, connect, classes)
    route = route_to_pacs(site, pacs, tls=settings.backfill.tls)
    method = request.method or settings.backfill.method
    return BackfillSource(
        partial(open_find_scu, route),
        partial(open_retrieve_scu, route, method, intake, classes, syntaxes),
        classes,
    )
