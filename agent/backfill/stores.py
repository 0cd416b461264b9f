"""The parts of a site that a backfill uses. A `Site` satisfies this."""

from typing import Protocol

from agent.delivery.stores import DicomClientHome
from store.audit import AuditLog
from store.database import Database
from store.site.backfills import BackfillStore
from store.site.catalogue import ImageCatalogue
from store.site.pictures import PictureStore
from store.site.shared_state import SharedState
from store.site.spool import Spool


class BackfillStores(DicomClientHome, Protocol):
    db: Database
    audit: AuditLog
    shared_state: SharedState
    backfills: BackfillStore
    catalogue: ImageCatalogue
    pictures: PictureStore
    spool: Spool
