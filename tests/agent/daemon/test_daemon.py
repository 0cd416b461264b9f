import psutil
import pytest

from birads.errors import DensaError
from tests.support.daemons import RunningSite, densa, densa_json, eventually
from tests.support.images import save, study
from tests.support.pacs import dcmtk


def _images(running):
    eventually(lambda: not running.site.spool.count())
    return densa_json("status", "--home", running.home)["images"]


def test_dcmtk_echoes_and_stores_and_a_stranger_cannot(tmp_path):
    paths = save(study()[:3] + study(PatientSex="M")[3:], tmp_path / "in")
    with RunningSite(tmp_path / "home", dicom__pacs=["PACS@localhost", "FAR@127.0.0.2"]) as running:
        assert dcmtk("echoscu", running).returncode == 0
        assert dcmtk("storescu", running, *paths).returncode == 0
        for stranger in ("OTHER", "FAR"):
            assert dcmtk("echoscu", running, calling=stranger).returncode != 0
        assert dcmtk("echoscu", running, called="OTHER").returncode != 0
        expected = {"received": 4, "pending": 0, "usable": 3, "set_aside": {"male_patient": 1}}
        assert _images(running) == expected
    assert "dicom.pacs" in running.log.read_text()
    assert list(running.site.spool.folder.iterdir()) == []


@pytest.mark.slow
def test_a_real_compressed_mammogram_is_assessed(test_data, bundle, tmp_path):
    import pydicom

    path = test_data / "dicom/ge-mlo-jpeg-lossless.dcm"
    with RunningSite(tmp_path / "home") as running:
        running.serve_model(bundle)
        assert dcmtk("storescu", running, "-xs", path).returncode == 0
        result = running.result(pydicom.dcmread(path).StudyInstanceUID)
    assert (result["status"], list(result["breasts"])) == ("assessed", ["right"])


def test_what_was_acknowledged_survives_kill_9(tmp_path):
    paths = save([image for number in range(5) for image in study(f"K{number}")], tmp_path / "in")
    with RunningSite(tmp_path / "home") as running:
        running.send(paths)
        children = psutil.Process(running.process.pid).children()
        running.process.kill()
        running.process.wait()
        eventually(lambda: not any(_is_alive(child) for child in children))
        running.start()
        assert _images(running) == {"received": 20, "pending": 0, "usable": 20, "set_aside": {}}


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_full_disk_refuses_instead_of_acknowledging(tmp_path):
    with RunningSite(tmp_path / "home", dicom__min_free_mb=10**12) as running:
        with pytest.raises(DensaError, match="status A700"):
            running.send(save(study(), tmp_path / "in"))
        assert _images(running)["received"] == 0
        assert "images are refused" in densa("status", "--home", running.home).stdout
    assert list(running.site.scratch.iterdir()) == []


def test_a_study_is_pending_until_it_is_complete(tmp_path):
    images = study()
    paths, uid = save(images, tmp_path / "in"), images[0].StudyInstanceUID
    with RunningSite(tmp_path / "home", dicom__quiet_seconds=3600) as running:
        running.send(paths[:3])
        assert running.http.get(f"/v1/studies/{uid}").json()["status"] == "pending"
        assert _images(running)["usable"] == 3
        running.stop()
        running.start()
        assert running.http.get(f"/v1/studies/{uid}").json()["status"] == "pending"
        running.send(paths[3:])
        assert len(running.result(uid)["images"]) == 4


@pytest.mark.filterwarnings("ignore")
def test_logs_and_metrics_hold_no_patient_data_and_serving_loads_no_torch(bundle, tmp_path):
    planted = {"PatientName": "Planted^Name", "PatientID": "PlantedID", "StudyDate": "Planted"}
    images = study("Planted" * 3, StudyInstanceUID="1.2.Planted", **planted)
    with RunningSite(tmp_path / "home") as running:
        running.serve_model(bundle)
        running.send(save(images, tmp_path / "in"))
        assert running.result("1.2.Planted")["status"] == "assessed"
        running.http.get("/v1/studies/Planted")
        metrics = running.http.get("/metrics").text
        libraries = " ".join(
            each.path for each in psutil.Process(running.process.pid).memory_maps()
        )
    assert "Serving" in running.log.read_text()
    assert "Planted" not in running.log.read_text() + metrics
    assert not list(running.home.rglob("*Planted*"))
    assert "onnxruntime" in libraries
    assert "libtorch" not in libraries


@pytest.mark.slow
def test_a_second_daemon_and_a_taken_port_are_refused_and_sigterm_ends_cleanly(tmp_path):
    with RunningSite(tmp_path / "home") as running:
        assert densa_json("status", "--home", running.home)["running"]
        assert "already running" in densa("serve", "--home", running.home, status=1).stderr
        other = RunningSite(tmp_path / "other", http__port=running.port)
        assert "http.port" in densa("serve", "--home", other.home, status=1).stderr
    assert running.process.returncode == 0
    assert not densa_json("status", "--home", running.home)["running"]
