"""Each of the doctor's checks finds its fault, and names a remedy."""

import os
import socket
from datetime import UTC, datetime, timedelta

from pynetdicom import AE
from pynetdicom.sop_class import Verification

from agent.health import database_check
from agent.health.doctor import host_checks
from agent.health.doctor.checks import _check_database, run_doctor_checks
from agent.participation.enrollment import join_federation
from store import lock
from store.database import timestamp
from store.site.pictures import picture_path
from tests.support.daemons import densa_in_process, densa_json, free_port
from tests.support.images import today


def _states(findings):
    """The worst of each check."""
    order = ["skipped", "ok", "warning", "failed"]
    return {e.check: e.state for e in sorted(findings, key=lambda each: order.index(each.state))}


def test_a_sound_site_passes_and_each_fault_is_found(local_site, gateway):
    site, ports, node = (
        local_site.site,
        {"dicom.port": free_port(), "http.port": free_port()},
        AE("ECHO"),
    )
    node.add_supported_context(Verification)
    server = node.start_server(("127.0.0.1", 0), block=False)
    address = f"ECHO@127.0.0.1:{server.server_address[1]}"
    site.settings_file.change(ports | {"results.pacs": address, "dicom.min_free_mb": 1})
    join_federation(site, gateway.invite("test"))
    local_site.take(today("BROKEN1"))
    sound = _states(run_doctor_checks(site.home, deep=True))
    checks = ("permissions", "ports", "certificates", "decoders", "pacs", "coordinator", "pictures")
    assert ({sound[each] for each in checks}, "failed" in sound.values()) == ({"ok"}, False)

    node.shutdown()
    gateway.coordinator.sites.revoke("test")
    site.home.chmod(0o755)
    (site.home / "pictures" / picture_path(site.pictures.names()[0])).unlink()
    (site.home / "models" / site.models.serving_id() / "model.onnx").write_bytes(b"damaged")
    site.settings_file.change({"dicom.min_free_mb": 10**9, "http.tls_certificate": "none.pem"})
    with socket.create_server(("127.0.0.1", ports["http.port"])):
        found = list(run_doctor_checks(site.home, deep=True))
    failed = {check for check, state in _states(found).items() if state == "failed"}
    assert failed == {
        "ports",
        "disk",
        "certificates",
        "model",
        "pacs",
        "coordinator",
        "pictures_damaged",
    }
    assert _states(found)["permissions"] == "warning"
    assert all(each.remedy for each in found if each.state in ("warning", "failed"))


def test_only_a_running_daemons_recent_check_of_a_large_database_is_relied_on(site, monkeypatch):
    def is_checked(*, deep=False):
        finding = next(_check_database(site, deep=deep))
        assert finding.state == "ok"
        return finding.text == "It passes SQLite's integrity check."

    with lock.exclusive(site.lock):
        database_check.record_clean_check(site.shared_state)
        assert is_checked()
        monkeypatch.setattr(database_check, "_ALWAYS_CHECKED_BYTES", 0)
        assert not is_checked()
        assert is_checked(deep=True)
        (site.home / "densa.db.damaged").touch()
        assert is_checked()
        for hours in (-26, 1):
            at = timestamp(datetime.now(UTC) + timedelta(hours=hours))
            site.shared_state.set(database_check.LAST_CLEAN_CHECK, at)
            assert is_checked()
        database_check.record_clean_check(site.shared_state)
    assert is_checked()


def test_a_misspelt_setting_and_a_damaged_database_are_findings(site):
    site.db.close()
    with (site.home / "densa.db").open("r+b") as file:
        file.write(b"no database")
    assert "densa restore" in densa_in_process("doctor", "--home", site.home, status=1).stdout
    with site.settings_file.path.open("a") as file:
        file.write("[dicom]\nprot = 104\n")
    assert "dicom.port?" in densa_json("doctor", "--home", site.home, status=1)[-1]["remedy"]


def test_encryption_is_seen_through_a_logical_volume(tmp_path):
    assert next(host_checks.check_disk_encryption(tmp_path, tmp_path)).state == "skipped"
    number = tmp_path.stat().st_dev
    below = tmp_path / f"{os.major(number)}:{os.minor(number)}/slaves/dm-0/dm"
    below.mkdir(parents=True)
    for uuid, state in (("LVM-1", "warning"), ("CRYPT-LUKS2-1", "ok")):
        (below / "uuid").write_text(uuid)
        assert next(host_checks.check_disk_encryption(tmp_path, tmp_path)).state == state
