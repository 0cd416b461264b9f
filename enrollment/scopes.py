"""What a token or an account may do."""

from enum import StrEnum


class TokenScope(StrEnum):
    READ = "read"
    PREDICT = "predict"
    LABEL = "label"
    METRICS = "metrics"
    STORE = "store"


DEFAULT_SCOPES = (TokenScope.READ, TokenScope.PREDICT, TokenScope.LABEL, TokenScope.METRICS)
"""What a site's token gets if none is named. The right to store images has to be asked for."""


class Role(StrEnum):
    """A reader sees studies and labels them. An operator also decides on models and jobs."""

    READER = "reader"
    OPERATOR = "operator"
