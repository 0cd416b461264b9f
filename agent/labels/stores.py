"""The parts of a site that labels and patient merges use."""

from pathlib import Path
from typing import Protocol

from agent.delivery.stores import DeliveryStores
from store.site.labels import LabelStore
from store.site.message_counts import MessageCounts
from store.site.removal import DataEraser
from store.site.unparsed_sentences import UnparsedSentenceStore
from store.site.withdrawals import WithdrawalStore


class LabelStores(DeliveryStores, Protocol):
    """A `Site` is one. Undoing a merge corrects what was delivered."""

    withdrawals: WithdrawalStore
    eraser: DataEraser
    labels: LabelStore
    message_counts: MessageCounts
    unparsed_sentences: UnparsedSentenceStore
    jobs_folder: Path
    scratch: Path
    uploads_folder: Path
