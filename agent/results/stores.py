"""The parts of a site that the worklist, the study page, search and trace use."""

from typing import Protocol

from agent.models.stores import ModelStores
from agent.pipeline.stores import PipelineStores
from store.audit import BufferedAuditLog
from store.site.change_log import ChangeLog
from store.site.labels import LabelStore
from store.site.pictures import PictureStore
from store.site.study_listing import StudyListing


class ResultStores(PipelineStores, Protocol):
    """A `Site` is one. Asking for a result can queue its assessment."""

    buffered_audit: BufferedAuditLog
    pictures: PictureStore
    labels: LabelStore
    study_listing: StudyListing
    change_log: ChangeLog


class ComparisonStores(ResultStores, ModelStores, Protocol):
    """Comparing results with labels also asks which patients each model was trained on."""
