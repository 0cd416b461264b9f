"""DICOM over TLS, with DCMTK and Orthanc on the other side, and HL7 over TLS."""

import socket

import pytest

from birads.errors import DensaError
from dicom_bridge.network.tls import TlsCredentials
from ris_bridge.hl7 import listener, sender
from ris_bridge.hl7.segment_writer import build_acknowledgements
from tests.support.certificates import self_signed
from tests.support.daemons import RunningSite, densa, densa_json, eventually, free_port
from tests.support.images import save, today
from tests.support.pacs import Orthanc, dcmtk
from tests.support.ris import C, oru


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Each party signs its own certificate, so the other's is its authority."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("densa", "pacs", "stranger"):
        self_signed(folder, name)
    return folder


def _site(home, keys, **settings):
    files = {"certificate": "densa.pem", "key": "densa.key", "authority": "pacs.pem"}
    paths = {f"dicom__tls_{name}": str(keys / file) for name, file in files.items()}
    return RunningSite(home, dicom__tls=True, **paths | settings)


def _as(keys, name):
    return "+tls", keys / f"{name}.key", keys / f"{name}.pem", "+cf", keys / "densa.pem"


@pytest.mark.slow
def test_only_a_sender_with_a_trusted_certificate_gets_in(keys, tmp_path):
    with (
        _site(tmp_path / "home", keys) as running,
        socket.create_connection(("127.0.0.1", running.dicom_port)),  # stalls its handshake
    ):
        paths = save(today(), tmp_path / "in")
        assert dcmtk("storescu", running, *_as(keys, "pacs"), *paths).returncode == 0
        for options in ((), _as(keys, "stranger"), ("+tla", "+cf", keys / "densa.pem")):
            assert dcmtk("echoscu", running, *options).returncode != 0
        eventually(lambda: running.site.catalogue.count_by_reason() == {None: 4})
    assert "No TLS with 127.0.0.1" in running.log.read_text()


@pytest.mark.slow
def test_a_backfill_and_its_results_travel_over_tls_to_a_trusted_pacs_only(keys, bundle, tmp_path):
    options = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(keys / "pacs.pem"),
        "DicomTlsPrivateKey": str(keys / "pacs.key"),
        "DicomTlsTrustedCertificates": str(keys / "densa.pem"),
    }
    with Orthanc(tmp_path / "orthanc", **options) as pacs:
        settings = {"results__pacs": pacs.address, "results__tls": True, "backfill__tls": True}
        with _site(tmp_path / "home", keys, backfill__reserve_mb=1, **settings) as running:
            running.serve_model(bundle)
            pacs.introduce(running)
            pacs.upload(today())
            running.site.settings_file.change({"dicom.tls_authority": str(keys / "stranger.pem")})
            request = ("--from", "2020-01-01", "--pacs", pacs.address, "--method", "get")
            densa("backfill", *request, "--detach", "--home", running.home)
            eventually(lambda: "over TLS" in (running.site.backfills.latest().note or ""))
            running.site.settings_file.change(
                {"dicom.tls_authority": str(keys / "pacs.pem"), "backfill.studies_per_minute": 6000}
            )
            assert densa_json("backfill", "--home", running.home)["fetched"] == 1
            assert len(pacs.results("ACC1", 2)) >= 2


@pytest.mark.slow
def test_a_key_that_does_not_match_stops_the_start_with_its_remedy(keys, tmp_path):
    running = _site(tmp_path / "home", keys, dicom__tls_key=str(keys / "pacs.key"))
    assert "matching key" in densa("serve", "--home", running.home, status=1).stderr


def test_hl7_needs_trust_at_both_ends(keys, caplog):
    def party(name, trusts):
        return TlsCredentials(keys / f"{name}.pem", keys / f"{name}.key", keys / f"{trusts}.pem")

    def send(tls):
        return sender.send_mllp(
            oru(C).encode(), "MSG1", ("127.0.0.1", port.port, tls), lambda: True
        )

    port = listener.MllpListenerConfig(
        "127.0.0.1", free_port(), (), party("densa", "pacs").server()
    )
    with listener.run_mllp_listener(port, lambda block: build_acknowledgements(block, "AA")):
        assert all(send(party("pacs", "densa").client()) for _ in range(20))
        for tls, cause in (
            (None, "not acknowledged"),
            (party("stranger", "densa").client(), "not acknowledged"),
            (party("pacs", "stranger").client(), "not trusted"),
        ):
            with pytest.raises(DensaError, match=cause):
                send(tls)
        eventually(lambda: caplog.text.count("must speak TLS") == 3, 15)
