import json
import subprocess
import sys

import cv2
import pytest

from agent.cli.options import current_user
from tests.support.daemons import RunningCoordinator, densa, densa_in_process, densa_json
from tests.support.images import enter, save, study


@pytest.mark.parametrize(
    "command", [["--help"], ["status"], ["status", "--json"], ["model", "list"]]
)
def test_light_commands_import_no_heavy_library(command, site):
    done = densa(*command, env={"DENSA_HOME": str(site.home), "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "flwr", "onnxruntime", "cv2", "pydicom", "fastapi"}


def test_the_public_api_is_small_and_lazy():
    code = "import densa, sys; print(dir(densa), 'numpy' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == "['DensaError', 'Density', 'Method', 'Result', 'predict'] False"


def test_init_writes_settings_and_never_overwrites_a_home(tmp_path):
    home = ("--home", tmp_path / "home")
    densa_in_process(
        "init", "--site", "north", "--dicom-port", 104, "--pacs", "ARCHIVE@10.0.0.5", *home
    )
    key = (tmp_path / "home/keys/split.key").read_bytes()
    assert "untouched" in densa_in_process("init", "--site", "other", *home, status=1).stderr
    assert "untouched" in densa_in_process("coordinator", "init", *home, status=1).stderr
    assert (tmp_path / "home/keys/split.key").read_bytes() == key
    assert densa_json("status", *home)["dicom"] == "DENSA@0.0.0.0:104"
    assert (tmp_path / "home").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["status"], 2, "--home"),
        (["status", "--home", "{tmp}"], 1, "densa init"),
        (["init", "--site", "a b", "--home", "{tmp}/new"], 1, "letters"),
        (["init", "--site", "a", "--pacs", "host", "--home", "{tmp}/new"], 1, "AET@HOST"),
        (["config", "set", "dicom.prot", "1", "--home", "{home}"], 1, "dicom.prot: unknown key"),
        (["config", "set", "http.host", "0.0.0.0", "--home", "{home}"], 1, "tls_certificate"),
        (["config", "set", "dicom.host", "0.0.0.0", "--home", "{home}"], 1, "dicom.pacs"),
        (["config", "set", "dicom.pacs", "A@host", "--home", "{home}"], 1, "give a list"),
        (["enroll", "densa1.cut", "--home", "{home}"], 1, "whole invitation"),
        (["model", "validate", "--home", "{home}"], 1, "no model yet"),
        (["model", "rollback", "--home", "{home}"], 1, "No model is serving"),
        (["token", "revoke", "x", "--home", "{home}"], 1, "densa token list"),
        (["labels", "import", "{tmp}/none.csv", "--home", "{home}"], 1, "Check the path"),
        (["import", "{tmp}/none", "--home", "{home}"], 1, "does not exist"),
        (["predict", "--model", "{tmp}/none", "{tmp}"], 1, "no model bundle"),
        (["predict", "--model", "{tmp}", "{tmp}"], 1, "no manifest.json"),
        (["demo", "--data", "{tmp}"], 1, "labels.csv"),
        (["demo", "--job", "best"], 1, "preset"),
    ],
    ids=lambda value: " ".join(value[:3]) if isinstance(value, list) else "",
)
def test_a_mistake_is_reported_with_its_remedy(arguments, status, words, site, tmp_path):
    filled = [each.format(tmp=tmp_path, home=site.home) for each in arguments]
    assert words in densa_in_process(*filled, status=status).stderr
    assert not (tmp_path / "new").exists()
    assert site.settings_file.load() == site.settings


def test_import_needs_no_daemon_and_leaves_its_files(site, tmp_path):
    home, paths = ("--home", site.home), save(study(), tmp_path / "in")
    paths[0].rename(tmp_path / "in/no-extension")
    (tmp_path / "in/labels.csv").write_text("accession_number,density\nACC1,c\nACC2,x\n")
    assert densa_json("import", tmp_path / "in", *home)["imported"] == 4
    (tmp_path / "in/broken.dcm").write_text("not dicom")
    again = densa_json("import", tmp_path / "in", *home, status=1)
    assert (again["imported"], again["known"], again["unreadable"]) == (0, 4, 1)
    assert len(list((tmp_path / "in").iterdir())) == 6

    labels = ("labels", "import", tmp_path / "in/labels.csv", *home)
    tried = densa_json(*labels, "--dry-run")
    assert (tried["labels"], [each["row"] for each in tried["rejected"]]) == ({"ACC1": "c"}, [3])
    assert densa_json("status", *home)["studies"]["labelled"] == 0
    densa_in_process(*labels)
    assert densa_json("status", *home)["studies"]["labelled"] == 1


def test_predict_answers_for_each_study_and_names_an_unreadable_file(bundle, tmp_path):
    save(study("FATTY", "a") + study("DENSE", "d") + study("MALE", PatientSex="M"), tmp_path)
    (tmp_path / "broken.dcm").write_text("not dicom")
    done = densa_in_process("predict", "--model", bundle, tmp_path, "--json", status=1)
    assert "broken.dcm: The file is not a readable DICOM object" in done.stderr
    dense = {each["accession_number"]: each["dense"] for each in json.loads(done.stdout)}
    assert dense == {"FATTY": False, "DENSE": True, "MALE": None}


@pytest.mark.filterwarnings("ignore")
def test_text_from_a_file_cannot_control_the_terminal(bundle, tmp_path):
    save(study(AccessionNumber="\x07[red]A"), tmp_path)
    printed = densa_in_process("predict", "--model", bundle, tmp_path).stdout
    assert "?[red]A" in printed
    assert "phantoms" in printed


def test_inspect_explains_and_saves_pictures_without_overwriting(tmp_path):
    save(study()[:1], tmp_path / "one")
    save(study(PatientSex="M")[3:], tmp_path / "two")
    found = densa_json("inspect", tmp_path / "one", tmp_path / "two", "--png", tmp_path / "png")
    assert [(f["eligible"], f["reason"], f["laterality"], f["view"]) for f in found] == [
        (True, None, "L", "CC"),
        (False, "male_patient", "R", "MLO"),
    ]
    assert cv2.imread(str(tmp_path / "png/0.png"), 0).shape == (352, 272)
    assert (tmp_path / "png/0-2.png").exists()


def test_audit_verify_finds_an_edit(site):
    densa_in_process("token", "create", "viewer", "--home", site.home)
    assert densa_json("audit", "list", "--home", site.home)[0]["event"] == "token_created"
    densa_in_process("audit", "verify", "--home", site.home)
    site.db.execute("UPDATE audit SET event = 'nothing'")
    assert "entry 1" in densa_in_process("audit", "verify", "--home", site.home, status=1).stderr


def test_a_job_needs_a_running_coordinator_and_a_site(tmp_path):
    coordinator = RunningCoordinator(tmp_path / "coordinator")
    assert "coordinator serve" in coordinator.densa_in_process("run", "phantoms", status=1).stderr
    with coordinator:
        assert (
            "coordinator invite" in coordinator.densa_in_process("run", "phantoms", status=1).stderr
        )


def test_weights_come_from_a_file_when_they_cannot_be_downloaded(tmp_path, monkeypatch):
    import safetensors.torch
    import timm

    coordinator = RunningCoordinator(tmp_path / "coordinator")
    offline = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    error = coordinator.densa("weights", status=1, env=offline).stderr
    assert "cannot be downloaded" in error
    assert "--file" in error
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("a download"))
    file = tmp_path / "model.safetensors"
    file.write_text("<html>")
    assert (
        "not a safetensors"
        in coordinator.densa_in_process("weights", "--file", file, status=1).stderr
    )
    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), file)
    coordinator.densa_in_process("weights", "--file", file)
    assert (coordinator.home / "pretrained/resnet18.safetensors").read_bytes() == file.read_bytes()


def test_help_is_plain_text():
    assert "[required]" in (text := densa_in_process("trace", "--help").stdout)
    assert "\\" not in text


def test_a_changed_setting_is_audited(site):
    done = densa_in_process("config", "set", "policy.min_cohort", "2", "--home", site.home)
    assert "so few patients" in done.stderr
    (entry,) = site.audit.entries("setting_changed")
    assert entry["details"] == {"name": "policy.min_cohort", "value": "2", "by": current_user()}


def test_a_forced_model_is_marked(local_site):
    home = ("--home", local_site.site.home)
    assert "serves although" in densa_in_process("status", *home).stdout


def test_a_label_import_mentions_unmatched_labels_only_if_there_are_some(site, tmp_path):
    def import_labels(*accessions):
        file = tmp_path / "labels.csv"
        file.write_text("accession_number,density\n" + "".join(f"{n},b\n" for n in accessions))
        return densa_in_process("labels", "import", file, "--home", site.home).stdout

    enter(site, "HERE", "P")
    assert import_labels("HERE").splitlines() == [
        "Read 1 label and rejected 0 rows. 1 was new or changed.",
        "1 label matches a stored study.",
    ]
    assert "2 labels have no study here yet" in import_labels("HERE", "LATER1", "LATER2")


@pytest.mark.parametrize(
    ("bytes_per_day", "words"),
    [(0, "no forecast"), (10**9, "full in 5 days"), (1000, "more than 10 years")],
)
def test_status_forecasts_when_the_disk_is_full(bytes_per_day, words, site, monkeypatch):
    monkeypatch.setattr("agent.health.status.usable_disk_bytes", lambda *_: 5 * 10**9)
    monkeypatch.setattr(type(site.disk_growth), "bytes_per_day", lambda _: bytes_per_day)
    assert words in densa_in_process("status", "--home", site.home).stdout
