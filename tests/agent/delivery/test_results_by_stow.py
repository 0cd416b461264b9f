"""Results for a DICOMweb archive that refuses, is busy, or wants a token."""

import socket
import ssl
import zipfile
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import uid

from agent.delivery.pacs_route import route_to_archive
from agent.health.doctor.peer_checks import check_pacs
from agent.health.doctor.support_bundle import write_support_bundle
from birads.errors import DensaError, InputError, RefusedError
from dicom_bridge.dicomweb import archive_session, http_session
from dicom_bridge.dicomweb.archive import probe_archive
from dicom_bridge.dicomweb.archive_session import ArchiveConfig, ArchiveSession
from dicom_bridge.dicomweb.credentials import TokenFile
from dicom_bridge.dicomweb.stow_client import open_stow_client
from dicom_bridge.network.association import PeerError
from dicom_bridge.network.storage_scu import NotStoredError
from tests.support.daemons import densa_in_process, free_port
from tests.support.dicomweb import DICOM_JSON, HANG_UP, mock_archive, store_answer
from tests.support.images import study, today

IMAGE = study()[0]


@pytest.fixture
def archive(site, monkeypatch):
    monkeypatch.setattr(archive_session, "_paused_until", {})
    with mock_archive() as archive:
        site.settings_file.change({"results.pacs": archive.url})
        yield archive


def _store(site, may_send=lambda: True):
    with open_stow_client(route_to_archive(site, site.settings.results.pacs)) as client:
        return client.store(IMAGE, may_send)


def _use_oauth(site, archive):
    (site.home / "secret").write_text("s3cret:+\n")
    client = {"client_id": "densa", "client_secret_file": "secret", "scope": "dicom all"}
    site.settings_file.change({"dicomweb": client | {"token_url": f"{archive.origin}/token"}})


def _states(site):
    return [row["state"] for row in site.db.rows("SELECT state FROM outbox ORDER BY id")]


def _finding(site):
    (finding,) = check_pacs(site)
    return f"{finding.state}: {finding.text} {finding.remedy}"


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((200, {}, b""), None),
        (store_answer(202, IMAGE), None),
        (store_answer(409, IMAGE, 45070), None),
        (store_answer(409, IMAGE, 0x0111), None),
        (store_answer(409, IMAGE, 45071), NotStoredError),
        (store_answer(202, IMAGE, 0x0122), NotStoredError),
        (store_answer(200, IMAGE, 0x0110), NotStoredError),
        ((409, {}, b"<html>"), NotStoredError),
        ((403, {}, b""), NotStoredError),
        ((307, {"Location": "/elsewhere"}, b""), NotStoredError),
        (store_answer(202, study("OTHER")[0]), PeerError),
        ((200, {"Content-Type": "text/html"}, b"Sign in"), PeerError),
        ((200, DICOM_JSON, b"[" * 9000), PeerError),
        ((500, {}, b""), PeerError),
        (HANG_UP, PeerError),
    ],
)
def test_an_answer_means_stored_refused_or_unknown(site, archive, answer, error):
    archive.answer = lambda _: answer
    if error:
        with pytest.raises(error):
            _store(site)
    else:
        assert _store(site)
    assert len(archive.requests) == 1


def test_what_is_no_longer_due_is_not_sent(site, archive):
    assert not _store(site, may_send=lambda: False)
    assert archive.requests == []


@pytest.mark.slow
def test_a_result_outlasts_an_outage_a_refusal_and_a_lost_answer_and_is_corrected(
    local_site, archive
):
    site, images = local_site.site, today()[:1]
    site.settings_file.change({"results.pacs": f"http://127.0.0.1:{free_port()}/v2"})
    local_site.take(images)
    with pytest.raises(DensaError, match="cannot be reached"):
        local_site.deliver()
    assert _states(site) == ["waiting"] * 2
    assert not site.db.value("SELECT shown_at FROM studies")

    site.settings_file.change({"results.pacs": archive.url})
    archive.answer = lambda request: (
        store_answer(409, request.image, 0x0122) if request.image.Modality == "SR" else HANG_UP
    )
    with pytest.raises(DensaError, match="did not answer"):
        local_site.deliver()
    assert _states(site) == ["waiting", "sending"]
    archive.answer = lambda request: (
        request.image.Modality != "SR" and store_answer(409, request.image, 45070)
    )
    local_site.deliver()
    assert _states(site) == ["sent"] * 2
    offered = [each.image for each in archive.requests]
    assert len({each.SOPInstanceUID for each in offered}) == 2
    assert {each.file_meta.TransferSyntaxUID for each in offered} == {uid.ExplicitVRLittleEndian}

    archive.answer = lambda _: None
    local_site.take(today(PatientID="OTHER")[1:2])
    local_site.deliver()
    first, withdrawal, _ = archive.stored
    assert withdrawal.PatientID == first.PatientID == images[0].PatientID
    assert first.SOPInstanceUID in str(withdrawal.PredecessorDocumentsSequence[0])


@pytest.mark.parametrize("retry_after", ["600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_short_pause_is_waited_out_and_a_long_one_stops_all_requests(site, archive, retry_after):
    answers = [None, (429, {"Retry-After": "0"}, b"")]
    archive.answer = lambda _: answers.pop()
    assert _store(site)
    assert archive.requests[0].body == archive.requests[1].body
    archive.answer = lambda _: (429, {"Retry-After": retry_after}, b"")
    with pytest.raises(NotStoredError, match="status 429"):
        _store(site)
    with pytest.raises(PeerError, match="asked for a pause"):
        _store(site, may_send=lambda: pytest.fail("it was marked as being sent"))
    assert "asked for a pause" in _finding(site)
    assert len(archive.requests) == 3


def test_an_oauth_token_is_kept_and_renewed_when_rejected_or_expired(site, archive):
    _use_oauth(site, archive)
    _store(site), _store(site)
    asked = archive.requests[0]
    assert asked.body == b"grant_type=client_credentials&scope=dicom+all"
    assert asked.headers["Authorization"] == f"Basic {b64encode(b'densa:s3cret%3A%2B').decode()}"
    assert len(archive.tokens) == 1
    archive.tokens.append("which revokes the first")
    archive.lifetime = 0
    _store(site)
    renewed = len(archive.tokens)
    _store(site)
    assert (len(archive.stored), len(archive.tokens)) == (4, renewed + 1)

    archive.answer = lambda _: (400, {}, b'{"error": "invalid_client", "echo": "s3cret"}')
    assert "gave no token (status 400, invalid_client)" in _finding(site)
    archive.answer = lambda request: request.path != "/token" and (401, {}, b"")
    assert "status 401. Check dicomweb.token_file" in _finding(site)


def test_a_token_file_is_read_anew_and_goes_only_to_the_named_archive(site, archive):
    archive.tokens.append("second")
    site.settings_file.change({"dicomweb.token_file": "token"})
    assert "dicomweb.token_file cannot be read" in _finding(site)
    for content, found in (("a\nb", "holds no secret"), ("first", "401"), ("second\n", "ok: ")):
        (site.home / "token").write_text(content)
        assert found in _finding(site)
    assert archive.requests[-1].headers["Host"] == archive.origin.removeprefix("http://")
    with mock_archive() as other:
        probe_archive(route_to_archive(site, other.url))
    assert "Authorization" not in other.requests[0].headers


def test_doctor_lets_results_do_without_searching_and_bounds_an_answer(site, archive, monkeypatch):
    archive.answer = lambda _: (403, {}, b"")
    assert _finding(site).startswith("ok")
    site.settings_file.change({"backfill.pacs": archive.url})
    assert _finding(site).startswith("failed")
    monkeypatch.setattr(http_session, "MAX_ANSWER_BYTES", 10)
    archive.answer = lambda _: (200, DICOM_JSON, b" " * 11)
    assert "is larger than" in _finding(site)


@pytest.mark.slow
def test_tls_needs_the_sites_authority_and_only_the_settings_name_a_proxy(
    site, gateway, monkeypatch
):
    authority, context = gateway.coordinator.authority, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue_server_certificate("127.0.0.1"))
    closed = f"http://user:password@127.0.0.1:{free_port()}"
    for name, value in (("https_proxy", closed), ("no_proxy", ""), ("NO_PROXY", "")):
        monkeypatch.setenv(name, value)
    with mock_archive(context) as archive:
        site.settings_file.change({"results.pacs": archive.url})
        assert "cannot be reached over TLS" in _finding(site)
        site.settings_file.change({"dicomweb.tls_authority": "ca.pem"})
        assert "dicomweb.tls_authority cannot be loaded" in _finding(site)
        (site.home / "ca.pem").write_text(authority.certificate())
        assert _store(site)
        site.settings_file.change({"dicomweb.proxy": closed})
        assert "through the proxy" in _finding(site)
    assert "password" not in densa_in_process("config", "show", "--home", site.home).stdout


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"results.pacs": "https://densa:s3cret@pacs.invalid/web"}, "without a user"),
        ({"backfill.pacs": "https://pacs.invalid/web?key=s3cret"}, "without a user"),
        ({"results.pacs": "pacs.invalid/web"}, "write a URL as"),
        ({"results.pacs": "http://pacs.invalid/web", "dicomweb.token_file": "t"}, "https URLs"),
        ({"results.pacs": "http://pacs.invalid/web", "results.tls": True}, "an https URL"),
        ({"dicomweb.token_url": "http://login.invalid/token"}, "use https"),
        ({"dicomweb.token_url": "https://login.invalid/token"}, "needs dicomweb.client_id"),
        ({"dicomweb.token_url": "https://login.invalid", "dicomweb.token_file": "t"}, "only one"),
    ],
)
def test_settings_that_would_expose_a_secret_are_refused(site, settings, cause):
    with pytest.raises(InputError, match=cause) as caught:
        site.settings_file.change(settings)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("password", ["plain", "a#b?[c]:d", "€%2F"])
def test_a_proxy_gets_its_password_as_it_is_written(site, password):
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor(1) as pool:
        proxy.settimeout(30)
        address = f"http://densa:{password}@127.0.0.1:{proxy.getsockname()[1]}"
        url = f"https://127.0.0.1:{free_port()}/web"
        site.settings_file.change({"results.pacs": url, "dicomweb.proxy": address})
        finding = pool.submit(_finding, site)
        with proxy.accept()[0] as connection, connection.makefile("rb") as request:
            head = b"".join(iter(request.readline, b"\r\n"))
            connection.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        assert b64encode(f"densa:{password.replace('%2F', '/')}".encode()) in head
        assert "Check dicomweb.proxy" in finding.result()
        assert password not in finding.result()


@pytest.mark.parametrize(
    "change",
    [
        ("dicomweb.token_file", "s3cret"),
        ("dicomweb.client_secret_file", "s3cret"),
        ("dicomweb", '{token_file = "s3cret"}'),
    ],
)
def test_a_secret_that_is_given_as_its_path_is_not_recorded(site, change):
    done = densa_in_process("config", "set", *change, "--home", site.home)
    assert "not the secret itself" in done.stderr
    (entry,) = site.audit.entries("setting_changed")
    assert "s3cret" not in f"{done.stdout} {done.stderr} {entry}"


def test_no_session_takes_a_token_over_plain_http(tmp_path):
    with pytest.raises(RefusedError, match="Use https"):
        ArchiveSession(ArchiveConfig("http://pacs.invalid", credentials=TokenFile(tmp_path)))


@pytest.mark.slow
def test_a_support_bundle_has_no_secret(site, archive, tmp_path):
    def bundle_text(name):
        write_support_bundle(site.home, tmp_path / name)
        with zipfile.ZipFile(tmp_path / name) as bundle:
            return "".join(bundle.read(each).decode() for each in bundle.namelist())

    _use_oauth(site, archive)
    ports = {"dicom.port": free_port(), "http.port": free_port()}
    proxy = f"http://densa:s3cret@127.0.0.1:{free_port()}"
    site.settings_file.change(ports | {"dicomweb.proxy": proxy})
    working = bundle_text("working.zip")
    assert "answers QIDO-RS" in working
    site.settings_file.change({"dicomweb.client_secret_file": "s3cret"})
    mistaken = bundle_text("mistaken.zip")
    assert "dicomweb.client_secret_file cannot be read" in mistaken
    assert [each for each in ("s3cret", *archive.tokens) if each in working + mistaken] == []
