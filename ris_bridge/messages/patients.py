"""The patients that a message names, and those that ADT^A40 merges."""

from collections.abc import Iterator

from birads.errors import InputError
from birads.header import Patient
from ris_bridge.messages.message import Message, Segment

_MAX_IDS = 20


def identifiers(segment: Segment, field: int, subcomponent: str) -> list[Patient]:
    """A field's IDs: medical record numbers, or else all of them."""
    found = []
    for components in segment.repetitions(field)[:_MAX_IDS]:
        number, _, _, issuer, kind, *_ = [*components, "", "", "", ""]
        if number and number != '""':
            patient = Patient(issuer=issuer.partition(subcomponent)[0][:256], id=number[:256])
            found.append((kind.upper() in ("MR", "MRN", "PI", ""), patient))
    return [each for is_record, each in found if is_record] or [each for _, each in found]


def read_merges(message: Message) -> Iterator[tuple[Patient, Patient]]:
    """Each retired ID with the one that survives, from the same issuer where there is one."""
    survivors: list[Patient] = []
    incomplete = InputError("The merge lacks PID-3 or MRG-1.", "Send both patient IDs.")
    if not any(segment.name == "MRG" for segment in message):
        raise incomplete
    for segment in message:
        if segment.name == "PID":
            survivors = identifiers(segment, 3, message.subcomponent)
        elif segment.name == "MRG":
            retired = identifiers(segment, 1, message.subcomponent)
            if not (retired and survivors):
                raise incomplete
            for old in retired:
                yield (
                    old,
                    next((new for new in survivors if new.issuer == old.issuer), survivors[0]),
                )
