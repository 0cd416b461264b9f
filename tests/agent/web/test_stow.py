"""STOW-RS on a real port, with no workers behind it, so that what is stored stays in the spool."""

import socket
from contextlib import contextmanager
from types import SimpleNamespace
from xml.etree import ElementTree

import httpx
import pytest
from dicomweb_client import DICOMwebClient
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset
from requests import Session

from agent.daemon.http import serve_http
from agent.daemon.listeners import create_intake
from agent.home.site import Site
from agent.web.app import create_app
from agent.web.stow import PATH, add_stow
from birads.errors import InputError
from dicom_bridge.dicomweb import receiver
from dicom_bridge.dicomweb.multipart import MultipartReader
from dicom_bridge.dicomweb.store_response import choose_media_type
from dicom_bridge.intake import StoreLimits
from enrollment.scopes import TokenScope
from tests.support.daemons import densa_in_process, eventually, free_port
from tests.support.dicomweb import CLOSING, RELATED, encoded, multipart, part
from tests.support.images import another, copies, study

IMAGES = study()
STUDY = IMAGES[0].StudyInstanceUID
(STRANGER,) = copies(IMAGES[0], 1)


@pytest.fixture(scope="module")
def server(tmp_path_factory, decoders):
    site = Site.create(tmp_path_factory.mktemp("stow") / "home", {"site": "test"})
    site.scratch.mkdir(exist_ok=True)
    app, intake, port = create_app(site, decoders), create_intake(site), free_port()
    service = add_stow(app, intake, max_requests=2)
    token = {"Authorization": f"Bearer {site.tokens.create('pacs', [TokenScope.STORE])}"}
    http = httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=token, trust_env=False, timeout=60
    )
    with serve_http(app, "127.0.0.1", port, None, ""), http:
        yield SimpleNamespace(site=site, intake=intake, service=service, http=http, token=token)


@pytest.fixture
def stow(server):
    server.intake.limits = StoreLimits(1 << 30, 0, [uid.ExplicitVRLittleEndian])
    yield server
    eventually(lambda: not any(server.site.scratch.iterdir()))
    for file in server.site.spool.folder.iterdir():
        server.site.spool.remove(file.name)


def _post(stow, body, path=PATH, **headers):
    return stow.http.post(path, content=body, headers=RELATED | headers)


def _outcome(response):
    """The status, the stored instances, and each failure's instance and reason."""
    answer = Dataset.from_json(response.json())
    failures = [*answer.get("FailedSOPSequence", []), *answer.get("OtherFailuresSequence", [])]
    return (
        response.status_code,
        [each.ReferencedSOPInstanceUID for each in answer.get("ReferencedSOPSequence", [])],
        [(each.get("ReferencedSOPInstanceUID"), each.FailureReason) for each in failures],
    )


def _spooled(stow):
    return sorted(each.read_bytes() for each in stow.site.spool.folder.iterdir())


@contextmanager
def _open_request(stow, start):
    """A chunked request whose body has only begun."""
    headers = RELATED | stow.token | {"Host": "127.0.0.1", "Transfer-Encoding": "chunked"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", stow.http.base_url.port)) as sender:
        sender.sendall(f"POST {PATH} HTTP/1.1\r\n{head}\r\n{len(start):x}\r\n".encode() + start)
        yield


def test_a_chunked_request_is_spooled_byte_for_byte(stow):
    body = multipart(IMAGES)
    response = _post(stow, (body[at : at + 50_000] for at in range(0, len(body), 50_000)))
    assert _outcome(response) == (200, [each.SOPInstanceUID for each in IMAGES], [])
    assert response.headers["Content-Type"] == "application/dicom+json"
    assert _spooled(stow) == sorted(map(encoded, IMAGES))
    arrivals = stow.site.spool.of_job(STUDY).values()
    assert {(each.sender, each.accession, bool(each.fetched)) for each in arrivals} == {
        ("token pacs@127.0.0.1", "ACC1", False)
    }


@pytest.mark.parametrize("accept", ["*/*", "application/dicom+xml"])
def test_another_client_reads_both_kinds_of_answer(stow, accept):
    with Session() as session:
        session.trust_env = False
        client = DICOMwebClient(
            f"{stow.http.base_url}/dicomweb", session, headers=stow.token | {"Accept": accept}
        )
        answer = client.store_instances([another(STRANGER, "a", preamble=bytes(128))])
    assert answer.ReferencedSOPSequence[0].ReferencedSOPClassUID == STRANGER.SOPClassUID


def test_a_single_file_needs_no_multipart_body(stow):
    headers = {"Content-Type": "application/dicom", "Accept": "application/dicom+xml"}
    response = _post(stow, encoded(STRANGER), **headers)
    values = [
        each.text for each in ElementTree.fromstring(response.content).iterfind(".//{*}Value")
    ]
    assert values == [STRANGER.SOPClassUID, STRANGER.SOPInstanceUID]
    assert _spooled(stow) == [encoded(STRANGER)]


def test_each_refused_instance_has_its_reason(stow):
    implicit = another(IMAGES[0], "implicit")
    implicit.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    body = multipart([STRANGER, b"no DICOM", IMAGES[1], implicit, b""])
    assert _outcome(_post(stow, body, f"{PATH}/{STUDY}")) == (
        202,
        [IMAGES[1].SOPInstanceUID],
        [
            (STRANGER.SOPInstanceUID, 0xA901),
            (implicit.SOPInstanceUID, 0xC122),
            *[(None, 0xC000)] * 2,
        ],
    )
    assert _post(stow, multipart([STRANGER]), f"{PATH}/{STUDY}").status_code == 409
    assert _spooled(stow) == [encoded(IMAGES[1])]
    assert "study that the URL names" in stow.service.refusals.newest_first()[0].cause


def test_the_limits_of_c_store_apply(stow):
    large = another(IMAGES[0], "large", PixelData=bytes(3 << 20))
    stow.intake.limits = StoreLimits(2 << 20, 0, stow.intake.limits.syntaxes)
    assert _outcome(_post(stow, multipart([large]))) == (409, [], [(large.SOPInstanceUID, 0xA700)])
    assert _post(stow, multipart([large, STRANGER])).status_code == 202
    stow.intake.limits = StoreLimits(1 << 30, 1 << 60, stow.intake.limits.syntaxes)
    full = _post(stow, multipart(IMAGES[:1]))
    assert (_outcome(full), full.headers["Retry-After"]) == ((503, [], [(None, 0xA700)]), "2")
    assert _spooled(stow) == [encoded(STRANGER)]


def test_a_body_that_is_cut_off_or_too_long_keeps_its_whole_instances(stow, monkeypatch):
    expected = (202, [IMAGES[0].SOPInstanceUID], [(None, 0xC000)])
    assert _outcome(_post(stow, multipart(IMAGES[:2])[:-100])) == expected
    monkeypatch.setattr(receiver, "MAX_INSTANCES", 1)
    assert _outcome(_post(stow, multipart([IMAGES[0], b"x"]))) == expected
    monkeypatch.setattr(receiver, "MAX_BODY_BYTES", 10)
    for body in (multipart([bytes(11)]), iter([multipart([bytes(11)])])):
        assert _post(stow, body).status_code == 413
    assert _spooled(stow) == [encoded(IMAGES[0])] * 2


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (CLOSING, {}, 400),
        (part(b"cut"), {}, 400),
        (b"--frontier\r\n\0", {}, 400),
        (b"x", {"Content-Type": "multipart/related"}, 400),
        (b"x", {"Content-Type": "multipart/form-data; boundary=x"}, 415),
        (b"x", {"Content-Type": 'multipart/related; type="application/dicom+json"'}, 415),
        (b"x", {"Content-Encoding": "gzip"}, 415),
        (b"x", {"Accept": "text/html, application/dicom+json;q=0"}, 406),
    ],
)
def test_a_wrong_request_gets_its_remedy(stow, body, headers, status):
    response = _post(stow, body, **headers)
    assert (response.status_code, _spooled(stow)) == (status, [])
    assert response.json()["remedy"]


def test_a_study_is_arriving_until_its_request_ends_and_requests_are_limited(stow):
    with _open_request(stow, part(IMAGES[0]) + b"--frontier\r\n"):
        eventually(lambda: stow.site.spool.count() and not any(stow.site.scratch.iterdir()))
        assert stow.intake.is_receiving(STUDY)
        with _open_request(stow, part(STRANGER)[:-100]):
            eventually(lambda: stow.intake.is_receiving(STRANGER.StudyInstanceUID))
            assert _post(stow, CLOSING).status_code == 503
    for each in (STUDY, STRANGER.StudyInstanceUID):
        eventually(lambda each=each: not stow.intake.is_receiving(each))
    assert _spooled(stow) == [encoded(IMAGES[0])]


def test_storing_takes_a_scope_of_its_own_that_reads_nothing(stow):
    plain = densa_in_process("token", "create", "plain", "--home", stow.site.home).stdout.strip()
    assert stow.site.tokens.authenticate(plain).scopes == ("read", "predict", "label", "metrics")
    for token, status in ((f"Bearer {plain}", 403), ("Bearer wrong", 401), ("", 401)):
        refused = _post(stow, CLOSING, Authorization=token)
        assert refused.status_code == status
        assert "`densa token create NAME --scope store`" in refused.json()["remedy"]
        assert stow.service.refusals.newest_first()[0].cause == refused.json()["detail"]
    for path in (
        f"/v1/studies/{STUDY}",
        "/v1/studies?accession_number=A",
        "/v1/models",
        "/metrics",
    ):
        assert stow.http.get(path).status_code == 403
    assert stow.http.post("/v1/predictions").status_code == 403


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", "application/dicom+json"),
        ("application/dicom+xml, application/dicom+json", "application/dicom+json"),
        ("*/*;q=0.1, Application/DICOM+XML", "application/dicom+xml"),
        ("application/json", "application/json"),
        ("application/dicom+json;q=x, text/*", None),
    ],
)
def test_the_answer_is_json_unless_the_client_prefers_xml(accept, chosen):
    assert choose_media_type(accept) == chosen


class _Parts(list):
    def begin_part(self, header_values):
        self.content = b""

    def write(self, data):
        self.content += data

    def end_part(self):
        self.append(self.content)


@given(
    st.lists(st.lists(st.sampled_from([b"\r\n", b"--", b"front", b"\0"])).map(b"".join)),
    st.integers(1, 40),
    st.binary(max_size=40),
    st.integers(0, 200),
)
def test_parts_come_out_whole_however_a_body_is_cut_and_damage_is_an_input_error(
    contents, size, noise, at
):
    body, parts = multipart([b"x" + each for each in contents]), _Parts()
    reader = MultipartReader("frontier", parts, "")
    for start in range(0, len(body), size):
        reader.write(body[start : start + size])
    reader.finish()
    assert parts == [b"x" + each for each in contents]
    damaged = MultipartReader("frontier", _Parts(), "")
    with pytest.raises(InputError):  # noqa: PT012 - either call may notice
        damaged.write(body[: -len(CLOSING)][:at] + noise.replace(b"-", b""))
        damaged.finish()
