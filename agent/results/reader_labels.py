"""A study's labels as one reader sees them: her own, her colleagues', and the one that counts."""

from dataclasses import dataclass

from birads.label import LabelSource, current_reader_labels
from birads.label_matching import LabelCandidate, LabelMatch


@dataclass(frozen=True)
class ReaderLabels:
    """``history`` has all that readers recorded or withdrew, and ``current`` each one's newest.

    ``chosen`` is the label that counts, from any source.
    """

    history: list[LabelCandidate]
    current: list[LabelCandidate]
    own: LabelCandidate | None
    chosen: LabelCandidate | None

    @property
    def of_colleagues(self) -> list[LabelCandidate]:
        return [each for each in self.current if each is not self.own]


def reader_labels(match: LabelMatch, reader: str) -> ReaderLabels:
    history = [each for each in match.accepted if each.label.source is LabelSource.READER]
    labels = current_reader_labels([each.label for each in history])
    current = [each for each in history if any(each.label is label for label in labels)]
    own = next((each for each in current if each.label.author == reader), None)
    return ReaderLabels(history, current, own, match.chosen)
