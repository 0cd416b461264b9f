"""The private names of pynetdicom and Pillow that Densa uses still exist."""

import inspect
import socket
from pathlib import Path

import pynetdicom
import pytest
from PIL import Image
from pynetdicom import AE, _config, dimse_messages
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.transport import AssociationSocket, RequestHandler

import dicom_bridge
from dicom_bridge.decoding import pillow_internals
from dicom_bridge.network import pynetdicom_internals
from tests.support.private_names import modules_with_private_names, private_names

PYNETDICOM_NAMES = {
    "_config": [
        "LOG_HANDLER_LEVEL",
        "LOG_REQUEST_IDENTIFIERS",
        "LOG_RESPONSE_IDENTIFIERS",
        "STORE_RECV_CHUNKED_DATASET",
        "STORE_SEND_CHUNKED_DATASET",
        "VALIDATORS",
    ],
    "package": ["_config"],
    "dimse_messages": ["NamedTemporaryFile"],
    "entity": ["_create_socket"],
    "association": ["_abort_blocking", "_accepted_cx", "_serve_request"],
    "dimse": ["get_msg", "message"],
    "dul": ["_decode_pdu", "_read_pdu_data", "_recv_pdu", "event_queue"],
    "state_machine": ["do_action"],
    "socket": ["_is_connected", "event_queue", "ready", "recv"],
    "handler": ["_create_association"],
    "message": ["_data_set_file"],
    "request": ["_dataset_file"],
}


@pytest.fixture(scope="module")
def owners():
    """Objects as pynetdicom makes them, before Densa has replaced anything."""
    association = Association(AE(), "acceptor")
    with socket.socket() as unconnected:
        yield {
            "_config": _config,
            "package": pynetdicom,
            "entity": association.ae,
            "dimse_messages": dimse_messages,
            "association": association,
            "dimse": association.dimse,
            "dul": association.dul,
            "state_machine": association.dul.state_machine,
            "socket": AssociationSocket(association, client_socket=unconnected),
            "handler": RequestHandler,
            "message": dimse_messages.C_STORE_RQ(),
            "request": C_STORE(),
        }


@pytest.mark.parametrize("owner", PYNETDICOM_NAMES)
def test_pynetdicom_still_has_the_names(owners, owner):
    assert [name for name in PYNETDICOM_NAMES[owner] if not hasattr(owners[owner], name)] == []


def test_pynetdicom_still_defines_the_settings():
    """Assigning a setting creates it, so only the source shows that it is pynetdicom's own."""
    source = inspect.getsource(_config)
    assert [name for name in PYNETDICOM_NAMES["_config"] if f"\n{name}" not in source] == []


def test_every_private_name_of_pynetdicom_is_checked():
    checked = {name for names in PYNETDICOM_NAMES.values() for name in names if name[0] == "_"}
    assert private_names(Path(pynetdicom_internals.__file__)) == checked


def test_pillow_still_takes_its_size_from_the_private_name():
    image = Image.new("L", (3, 5))
    pillow_internals.override_size(image, 4, 8)
    assert image.size == (4, 8)


def test_no_other_module_uses_a_private_name():
    assert modules_with_private_names(dicom_bridge) == {
        "pillow_internals.py",
        "pynetdicom_internals.py",
    }
