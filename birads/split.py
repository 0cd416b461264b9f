"""Which patients train, which choose and calibrate, and which only ever test."""

import hashlib
import hmac
import json
from enum import StrEnum

from birads.header import Header


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


_TRAIN_SHARE = 0.70
_VALIDATION_SHARE = 0.15


def identity(header: Header) -> bytes:
    """Name the patient. With no patient ID, each study counts as a patient of its own."""
    if header.patient.id:
        return json.dumps([header.patient.issuer, header.patient.id]).encode()
    return json.dumps([header.study_instance_uid]).encode()


def pseudonym(key: bytes, who: bytes) -> str:
    return hmac.new(key, who, hashlib.sha256).hexdigest()[:32]


def split_of(key: bytes, who: bytes) -> Split:
    """Assign a patient by a keyed hash, so that she stays in one split for good."""
    position = int.from_bytes(hmac.digest(key, who, hashlib.sha256)[:8]) / 2**64
    if position < _TRAIN_SHARE:
        return Split.TRAIN
    return Split.VALIDATION if position < _TRAIN_SHARE + _VALIDATION_SHARE else Split.TEST
