"""Restores, backups and other writers that are killed at any point."""

import functools
import itertools
import os
import shutil

import pytest

from agent.backup.create import create_backup, remove_partial_files, remove_staging_dirs
from agent.backup.restore import restore_backup, verify_backup
from agent.home.coordinator import CoordinatorHome
from agent.home.site import Site
from agent.home.site_or_coordinator import open_site_or_coordinator
from agent.privacy import erasure
from agent.privacy.patient_lookup import pseudonyms_by_patient_id
from birads.errors import NotFoundError, RefusedError
from birads.header import PatientId
from coordinator.key_rotation import rotate_certificate_authority
from federation.job import Job
from store import encrypted_archive, files
from store.queue import Priority
from store.site.spool import Arrival
from tests.support.daemons import densa, densa_in_process
from tests.support.images import enter
from tests.support.killing import CHANGES, RENAMES, is_killed
from tests.support.traces import holders

SECRET = "correct horse battery"
EVERYWHERE = pytest.mark.parametrize(
    "events",
    [
        pytest.param(RENAMES, id="renames", marks=pytest.mark.slow),
        pytest.param(CHANGES, id="all", marks=pytest.mark.faults),
    ],
)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """A kill loses nothing that a sync would save, and one backup needs its key only once."""
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(
        encrypted_archive, "derive_key", functools.cache(encrypted_archive.derive_key)
    )


def _site_with_backup(site, folder, *, pictures):
    for name in ("KEPT", "ERASED"):
        enter(site, f"{name}1", name.lower())
    backup = create_backup(site, folder / "site.backup", SECRET, pictures=pictures, by="test").path
    erasure.erase_patients(
        site,
        [pseudonyms_by_patient_id(site.patients, site.withdrawals, PatientId(id="erased"))],
        "test",
    )
    erasure.scrub_database(site.db, site.shared_state)
    (site.scratch / "object").write_bytes(b"acknowledged")
    site.spool.accept(site.scratch / "object", Arrival(), Priority.LIVE)
    site.db.close()
    return backup


def _restored_after_each_kill(original, backup, events, *, replace=True, ledgers=()):
    """Copies of a home, each restored by a killed run and a second one."""
    for step in itertools.count():
        home = original.with_name(f"killed-{step}")
        shutil.copytree(original, home)
        work = functools.partial(
            restore_backup, backup, SECRET, home, replace=replace, ledgers=ledgers, by="test"
        )
        if not is_killed(work, step, events):
            assert step > 5
            return
        is_half = (home / ".restoring").exists()
        is_done = not replace and not is_half and any(home.glob("*.toml"))
        if is_half:
            remove_staging_dirs(home)
            with pytest.raises(RefusedError, match="run the same `densa restore` again"):
                open_site_or_coordinator(home)
        elif replace or is_done:
            open_site_or_coordinator(home).db.close()
        else:
            with pytest.raises(NotFoundError):
                open_site_or_coordinator(home)
        yield home, None if is_done else work()
        shutil.rmtree(home)


def _assert_whole(home):
    site = Site(home)
    assert [site.pictures.is_intact(each) for each in site.pictures.names()] == [True]
    assert (site.studies.count(), site.audit.first_broken_entry()) == (1, None)
    site.db.close()
    assert holders(home, "ERASED1") == []


@EVERYWHERE
@pytest.mark.parametrize("pictures", [True, False], ids=["pictures", "no pictures"])
def test_a_site_comes_back_whole_wherever_its_restore_was_killed(site, pictures, events, tmp_path):
    backup = _site_with_backup(site, tmp_path, pictures=pictures)
    held = {each.name for each in site.home.iterdir() if each.suffix != ".lock"}
    for home, done in _restored_after_each_kill(site.home, backup, events):
        assert (done.erased, done.missing_pictures, done.ledger_is_current) == (1, 0, True)
        _assert_whole(home)
        assert [each.read_bytes() for each in (home / "spool").iterdir()] == [b"acknowledged"]
        assert {each.name for each in min(home.glob("replaced-*")).iterdir()} == held
        assert done.replaced.parent == home
        assert not [*home.glob(".restor*"), *home.rglob(".partial-*")]


@EVERYWHERE
def test_a_killed_restore_on_a_new_host_is_finished_by_the_next(site, events, tmp_path):
    backup, ledgers = (
        _site_with_backup(site, tmp_path, pictures=True),
        [site.home / "withdrawals.jsonl"],
    )
    (tmp_path / "new").mkdir()
    for home, _ in _restored_after_each_kill(
        tmp_path / "new", backup, events, replace=False, ledgers=ledgers
    ):
        remove_staging_dirs(home)
        _assert_whole(home)


@EVERYWHERE
def test_a_killed_restore_of_a_coordinator_keeps_the_keys_that_sites_trust(events, tmp_path):
    coordinator = CoordinatorHome.create(tmp_path / "coordinator", "localhost:8443")
    job = coordinator.jobs.submit(Job())
    coordinator.job_folder(job).save("round-000", {})
    backup = create_backup(
        coordinator, tmp_path / "coordinator.backup", SECRET, pictures=True, by="test"
    ).path
    rotate_certificate_authority(coordinator)
    coordinator.db.close()
    for home, _ in _restored_after_each_kill(coordinator.home, backup, events):
        restored = CoordinatorHome(home)
        assert restored.job_folder(restored.jobs.get(job).id).load("round-000") == {}
        assert restored.authority.certificate() == coordinator.authority.certificate()
        restored.db.close()


def _half_restore(backup, home):
    for step in itertools.count():
        assert is_killed(
            lambda: restore_backup(backup, SECRET, home, replace=True, ledgers=[], by="test"),
            step,
            RENAMES,
        )
        if not (home / "densa.toml").exists():
            return


@pytest.mark.slow
def test_commands_and_the_daemon_say_what_a_half_restored_home_needs(site, tmp_path):
    backup = _site_with_backup(site, tmp_path, pictures=False)
    _half_restore(backup, site.home)
    for command in ("serve", "status", "doctor", "init --site other", "coordinator serve"):
        run = densa if command.endswith("serve") else densa_in_process
        refused = run(*command.split(), "--home", site.home, status=1)
        assert "run the same `densa restore` again" in refused.stderr
    verify_backup(backup, SECRET, site.home)
    restore_backup(backup, SECRET, site.home, replace=True, ledgers=[], by="test")
    _assert_whole(site.home)


def test_another_backup_can_follow_a_killed_restore(site, tmp_path):
    empty = create_backup(site, tmp_path / "empty.backup", SECRET, pictures=True, by="test").path
    _half_restore(_site_with_backup(site, tmp_path, pictures=False), site.home)
    assert restore_backup(
        empty, SECRET, site.home, replace=True, ledgers=[], by="test"
    ).ledger_is_current
    assert Site(site.home).studies.count() == 0


def test_a_killed_backup_leaves_nothing_beside_its_target(site, tmp_path):
    enter(site, "A1", "P1")
    site.db.close()
    (folder := tmp_path / "backups").mkdir()
    for step in itertools.count():
        target = folder / f"{step}.backup"
        work = functools.partial(
            lambda to: create_backup(Site(site.home), to, SECRET, pictures=True, by="t"), target
        )
        is_over = not is_killed(work, step, ("os.link", "os.rename", "os.rmdir"))
        assert {each.suffix for each in folder.iterdir()} <= {".backup"}
        if is_over:
            break
    assert step > 0
    assert all(verify_backup(each, SECRET, site.home) for each in folder.iterdir())


def test_without_o_tmpfile_the_next_backup_clears_up(site, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_open_tmpfile", lambda _: None)
    site.db.close()
    (folder := tmp_path / "backups").mkdir()
    assert is_killed(
        lambda: create_backup(Site(site.home), folder / "killed", SECRET, pictures=True, by="test"),
        0,
        RENAMES,
    )
    assert len(list(folder.glob(".partial-*"))) == 1
    (folder / ".partial-of-an-older-release").write_bytes(b"densa backup 1\n")
    (folder / ".partial-of-another-program").write_bytes(b"theirs")
    with encrypted_archive.write_archive(folder / "running", SECRET):
        create_backup(site, folder / "next", SECRET, pictures=True, by="test")
    names = sorted(each.name for each in folder.iterdir())
    assert names == [".partial-of-another-program", "next", "running"]


@pytest.mark.parametrize("is_folder", [False, True])
def test_what_other_killed_writers_leave_in_a_home_is_cleared(site, is_folder):
    (folder := site.home / "jobs" / "one").mkdir(parents=True)
    write, content = (files.write_folder, {"a": b"1"}) if is_folder else (files.write, b"1")
    write(folder / "kept", content)
    assert is_killed(lambda: write(folder / "kept", content), 0, RENAMES)
    assert list(folder.glob(".partial-*"))
    remove_partial_files(site.home)
    assert not list(folder.glob(".partial-*"))
