"""Which senders and objects the DICOM listener accepts, and which files it leaves."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from pydicom import uid
from pynetdicom import AE, build_context

from agent.daemon.listeners import working_syntaxes
from birads.errors import DensaError
from dicom_bridge.decoding.self_test import encode_image
from dicom_bridge.decoding.transfer_syntaxes import TRANSFER_SYNTAXES
from tests.support.daemons import RunningSite, densa, densa_json, eventually
from tests.support.images import another, save, study
from tests.support.pacs import dcmtk

MAMMOGRAM = uid.DigitalMammographyXRayImageStorageForPresentation
COMMITMENT = "1.2.840.10008.1.20.1"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    limits = {"dicom__max_associations": 3, "dicom__max_object_mb": 150}
    with RunningSite(tmp_path_factory.mktemp("listener") / "home", **limits) as site:
        yield site


@contextmanager
def _association(port, *contexts):
    contexts = contexts or [build_context(MAMMOGRAM)]
    association = AE("PACS").associate("127.0.0.1", port, list(contexts), "DENSA")
    yield association
    association.release()


@contextmanager
def _stalling(running, path, after):
    """Send a file through a relay that stops after so many bytes. Yield a function to resume."""
    resume, relay = threading.Event(), socket.create_server(("127.0.0.1", 0))
    node = socket.create_connection(("127.0.0.1", running.dicom_port))

    def copy(source, target, limit):
        with suppress(OSError):
            while data := source.recv(4096):
                if (limit := limit - len(data)) < 0:
                    resume.wait()
                target.sendall(data)

    def serve():
        with relay, relay.accept()[0] as sender:
            threading.Thread(target=copy, args=(node, sender, 1 << 40), daemon=True).start()
            copy(sender, node, after)

    fake = type("Relay", (), {"dicom_port": relay.getsockname()[1]})
    options = ("--max-send-pdu", "4096", path)
    threads = [
        threading.Thread(target=serve),
        threading.Thread(target=dcmtk, args=("storescu", fake, *options)),
    ]
    for thread in threads:
        thread.start()
    eventually(lambda: any(f.stat().st_size > after / 2 for f in running.site.scratch.iterdir()))
    yield resume.set
    with suppress(OSError):
        node.shutdown(socket.SHUT_RDWR)
    resume.set()
    for thread in threads:
        thread.join()
    node.close()


def _traced(running, accession):
    eventually(lambda: not running.site.spool.count())
    return densa_json("trace", accession, "--home", running.home)[0]


def test_lossless_and_explicit_are_preferred_and_commitment_is_refused(running):
    contexts = [
        build_context(MAMMOGRAM, [uid.JPEGExtended12Bit, uid.JPEGLosslessSV1]),
        build_context(MAMMOGRAM, [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]),
        build_context(MAMMOGRAM, [uid.MPEG2MPML]),
        build_context(COMMITMENT),
    ]
    with _association(running.dicom_port, *contexts) as association:
        chosen = [each.transfer_syntax[0] for each in association.accepted_contexts]
    assert chosen == [uid.JPEGLosslessSV1, uid.ExplicitVRLittleEndian]


def test_every_syntax_comes_in_and_is_usable(running, tmp_path):
    first = study("SYNTAXES")[0]
    for syntax in TRANSFER_SYNTAXES:
        image = another(first, syntax)
        if syntax == uid.JPEGBaseline8Bit:
            image.WindowCenter, image.WindowWidth = 128, 256
            image.set_pixel_data((image.pixel_array >> 4).astype("u1"), "MONOCHROME2", 8)
        (tmp_path / syntax).write_bytes(encode_image(image, syntax))
    running.send([tmp_path / syntax for syntax in TRANSFER_SYNTAXES])
    study_uid = first.StudyInstanceUID
    eventually(lambda: len(running.site.catalogue.of_study(study_uid)) == len(TRANSFER_SYNTAXES))
    stored = running.site.catalogue.of_study(study_uid)
    assert [(each.syntax, each.reason) for each in stored] == [
        (each, None) for each in TRANSFER_SYNTAXES
    ]


def test_a_syntax_that_fails_its_self_test_is_not_offered(site):
    broken = type("Decoders", (), {"decodes": lambda syntax: syntax != uid.HTJ2K})
    assert set(TRANSFER_SYNTAXES) - set(working_syntaxes(site, broken)) == {uid.HTJ2K}
    assert "fails its self-test" in densa("status", "--home", site.home).stdout


def test_one_sender_too_many_is_asked_to_come_back(running):
    with ExitStack() as stack:
        inside = [stack.enter_context(_association(running.dicom_port)) for _ in range(3)]
        assert all(each.is_established for each in inside)
        assert "Transient" in dcmtk("echoscu", running).stderr
    assert dcmtk("echoscu", running).returncode == 0


def test_silent_and_invalid_connections_block_no_sender(running):
    with ExitStack() as stack:
        for greeting in (b"", b"", b"", b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff"):
            stranger = socket.create_connection(("127.0.0.1", running.dicom_port))
            stack.enter_context(stranger).sendall(greeting)
        assert dcmtk("echoscu", running).returncode == 0


def test_a_large_object_takes_no_memory_and_one_past_the_limit_is_refused(running, tmp_path):
    volume = study("LARGE", SOPClassUID=uid.BreastTomosynthesisImageStorage)[0]
    paths = []
    for megabytes in (145, 155):
        volume.PixelData = bytes(megabytes << 20)
        paths += save([volume], tmp_path)
    status = f"/proc/{running.process.pid}/status"
    before = psutil.Process(running.process.pid).memory_info().rss
    running.send(paths[:1])
    with pytest.raises(DensaError, match="A700"):
        running.send(paths[1:])
    with open(status) as lines:  # noqa: PTH123
        peak = next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))
    assert peak - before < 100 << 20
    assert [each["reason"] for each in _traced(running, "LARGE")["images"]] == ["tomosynthesis"]
    assert list(running.site.scratch.iterdir()) == []
    assert "dicom.max_object_mb" in running.log.read_text()


def test_a_dropped_link_leaves_no_partial_file(running, tmp_path):
    with _stalling(running, save(study("DROPPED")[:1], tmp_path)[0], 40_000):
        pass
    eventually(lambda: not list(running.site.scratch.iterdir()))
    assert "routing rule" in densa("trace", "DROPPED", "--home", running.home, status=1).stderr


def test_a_study_is_not_quiet_while_an_image_is_being_received(running, tmp_path):
    images = study("SLOW")
    paths, study_uid = save(images, tmp_path), images[0].StudyInstanceUID
    with _stalling(running, paths[0], 40_000) as resume:
        running.send(paths[1:2])
        eventually(lambda: running.site.catalogue.of_study(study_uid))
        time.sleep(1.5)
        assert running.site.studies.latest_result(study_uid) is None
        resume()
        result = running.result(study_uid)
    assert (result["revision"], len(result["images"])) == (1, 2)


@pytest.mark.filterwarnings("ignore")
def test_uids_are_never_paths_and_a_damaged_object_is_acknowledged(running, tmp_path):
    odd, damaged = study("ODD", PatientID="../../x")[:2]
    odd.SOPInstanceUID = "../../escaped"
    paths = save([odd, damaged], tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:-5000])
    running.send(paths)
    reasons = [each["reason"] for each in _traced(running, "ODD")["images"]]
    assert (reasons[0] in (None, "no_model"), reasons[1]) == (True, "undecodable")
    assert list(running.home.parent.parent.rglob("*escaped*")) == []


@pytest.mark.slow
def test_each_real_file_is_acknowledged_and_has_its_outcome(test_data, tmp_path):
    with RunningSite(tmp_path / "home") as running:
        running.send(sorted(test_data.glob("dicom/*.dcm")))
        eventually(lambda: not running.site.spool.count())
        status = densa_json("status", "--home", running.home)
    reasons = ("film", "for_processing", "too_small", "quality_control")
    assert status["images"]["set_aside"] == dict.fromkeys(reasons, 1)
    assert (status["images"]["usable"], status["admitted_by"]) == (1, {"film": "screening.film"})
    disk = status["disk"]
    assert disk["days_until_full"] == disk["free_bytes"] // disk["bytes_per_day"] > 0
