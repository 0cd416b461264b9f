"""Write segments, and the acknowledgement of a message."""

import secrets
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from birads.errors import InputError
from ris_bridge.messages.message import Message

APPLICATION = "DENSA"
VERSION = "2.5.1"

Field = str | Sequence[str]
"""A value, or its components."""

_ESCAPES = str.maketrans(
    {chr(code): " " for code in (*range(0x20), 0x7F)}
    | {sign: f"\\{code}\\" for sign, code in zip("|~^&\\", "FRSTE", strict=True)}
)


def segment(name: str, fields: Mapping[int, Field]) -> str:
    values = [_field(fields.get(number, "")) for number in range(1, max(fields) + 1)]
    if name == "MSH":  # its first field is the separator itself
        values[:2] = ["^~\\&"]
    return "|".join([name, *values]) + "\r"


def time_of(moment: datetime) -> str:
    return f"{moment.astimezone():%Y%m%d%H%M%S%z}"


def acknowledgement(block: bytes, code: Literal["AA", "AE", "AR"], text: str = "") -> bytes:
    """In original mode. What it repeats of the message keeps that message's bytes."""
    given: dict[int, list[str]] = {}
    with suppress(InputError):
        header = Message.header_of(block)
        given = {number: next(iter(header.repetitions(number)), []) for number in range(3, 19)}
    trigger = [*given.get(9, []), "", ""][1]
    fields: dict[int, Field] = {
        3: given[5] if any(given.get(5, ())) else APPLICATION,
        4: given.get(6, ""),
        5: given.get(3, ""),
        6: given.get(4, ""),
        7: time_of(datetime.now()),
        9: ("ACK", trigger, "ACK"),
        10: secrets.token_hex(10),
        11: "".join(given.get(11, ())[:1]) or "P",
        12: "".join(given.get(12, ())[:1]) or VERSION,
        18: given.get(18, ""),
    }
    message = segment("MSH", fields) + segment(
        "MSA", {1: code, 2: given.get(10, ""), 3: textwrap.shorten(text, 80, placeholder=" ...")}
    )
    if text:
        message += segment("ERR", {3: ("207", "Application error", "HL70357"), 4: "E", 8: text})
    return message.encode("latin-1", "replace")


def _field(value: Field) -> str:
    components = [value] if isinstance(value, str) else value
    return "^".join(each.translate(_ESCAPES) for each in components).rstrip("^")
