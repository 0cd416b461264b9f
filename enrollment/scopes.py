"""What a token may do."""

from enum import StrEnum


class Scope(StrEnum):
    READ = "read"
    PREDICT = "predict"
    LABEL = "label"
    METRICS = "metrics"
