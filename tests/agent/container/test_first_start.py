"""What `densa container start` does before it starts the daemon."""

import itertools
import json
import os
import socket
import ssl
import tomllib
from pathlib import Path

import pytest
from cryptography import x509

from agent.container import certificate, supervisor
from agent.container.mounted_settings import TAKEN
from agent.container.volume import Volume
from agent.home.coordinator import CoordinatorHome
from agent.home.site import Site
from enrollment import keys
from enrollment.certificate_authority import self_signed_certificate
from runtime import processes
from tests.support.daemons import densa_in_process
from tests.support.killing import is_killed

EXAMPLES = Path(__file__).parents[3] / "installers/container"
NORTH = 'site = "north"\n'


class Container:
    def __init__(self, folder):
        self.volume, self.mounted = folder / "volume", folder / "mounted"
        self.home = self.volume / "home"
        self.volume.mkdir(parents=True)
        self.mounted.mkdir()

    def start(self, text=None, name="densa.toml", status=0):
        if text is not None:
            (self.mounted / name).write_text(text)
        options = "--volume", self.volume, "--settings", self.mounted
        done = densa_in_process("container", "start", *options, status=status)
        return done.stdout + done.stderr

    def set(self, name, value):
        densa_in_process("config", "set", name, value, "--home", self.home)

    @property
    def settings(self):
        return Site(self.home).settings

    def files(self):
        paths = (each for each in self.home.rglob("*") if each.is_file())
        return {each: each.read_bytes() for each in paths if "densa.db" not in each.name}


@pytest.fixture(autouse=True)
def commands(monkeypatch):
    """The daemons that would have run. `test_supervisor.py` runs them."""
    started = []
    monkeypatch.setattr(supervisor, "supervise", lambda _, command: started.append(command))
    monkeypatch.setattr(processes, "disable_core_dumps", lambda: None)
    umask = os.umask(0o022)
    yield started
    os.umask(umask)


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)


def test_a_new_site_gets_what_init_gives_it_and_a_later_start_changes_nothing(
    container, commands, tmp_path
):
    assert "Made a new home" in container.start(NORTH)
    densa_in_process("init", "--site", "north", "--home", tmp_path / "by-init")
    assert container.settings == Site(tmp_path / "by-init").settings

    before = container.files()
    (container.volume / "temporary/left-over").touch()
    assert container.start() == ""
    (container.mounted / "densa.toml").unlink()
    assert container.start() == ""
    assert container.files() == before
    assert list((container.volume / "temporary").iterdir()) == []
    assert commands == [["serve"]] * 3


def test_only_what_has_changed_in_the_mounted_file_is_applied(container):
    first = 'results.summary = false\nresults.report = "off"\npolicy.min_cohort = 30\n'
    container.start(NORTH + first + "policy.evaluate_models_on_test = false\n")
    container.set("policy.min_cohort", "40")
    container.set("results.report", "comprehensive")
    container.set("dicom.old_after_days", "3")

    proxy = 'federation.proxy = "http://me:secret@127.0.0.1:3128"\n'
    told = container.start(
        NORTH + 'results.report = "comprehensive-3d"\npolicy.min_cohort = 30\n' + proxy
    )
    settings = container.settings
    assert (settings.results.report, settings.results.summary) == ("comprehensive-3d", True)
    assert (settings.policy.min_cohort, settings.dicom.old_after_days) == (40, 3)
    assert settings.policy.evaluate_models_on_test  # as for any new site
    assert "stay so: policy.min_cohort." in told
    audited = repr(Site(container.home).audit.entries("setting_changed"))
    assert audited.count("mounted settings") == 4
    assert "secret" not in told + audited + (container.home / TAKEN).read_text()


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("densa.toml", NORTH + "retention.days = 9\ndicom.prot = 1", "Did you mean dicom.port"),
        ("densa.toml", "site = ", "is not TOML"),
        ("densa.toml", "retention.days = 9", "is refused"),
        ("densa.toml", NORTH + "format = 2", "newer Densa"),
        ("densa.toml", NORTH + "#" * (256 << 10), "larger than"),
        ("densa.toml", 'site = "south"\nretention.days = 9', "the volume holds north"),
        ("coordinator.toml", 'address = "localhost:8443"', "a volume of their own"),
    ],
    ids=["key", "syntax", "no name", "format", "size", "other site", "other role"],
)
def test_a_bad_file_stops_the_start_and_changes_nothing(container, commands, name, text, problem):
    container.start(NORTH)
    before = container.files()
    (container.mounted / "densa.toml").unlink()
    assert problem in container.start(text, name, status=1)
    assert (container.files(), len(commands)) == (before, 1)


def test_a_first_start_needs_one_valid_file(container):
    assert "mount" in container.start(status=1)
    assert "is refused" in container.start(NORTH + "dicom.port = 0", status=1)
    assert "both" in container.start("", "coordinator.toml", status=1)
    assert not container.home.exists()


def test_a_home_that_has_lost_its_settings_keeps_its_keys(container):
    container.start(NORTH)
    (container.home / "densa.toml").unlink()
    before = container.files()
    assert "untouched" in container.start(status=1)
    assert container.files() == before


def test_a_volume_that_cannot_be_used_is_refused_with_the_remedy(container, monkeypatch):
    container.start(NORTH)
    with Volume(container.volume).claim():
        (container.volume / "temporary/in-use").touch()
        assert "Another container" in container.start(status=1)
        assert (container.volume / "temporary/in-use").exists()
    (container.home / TAKEN).write_text(json.dumps({"format": 2}))
    assert "newer Densa" in container.start(status=1)
    container.volume = container.home
    assert "is itself a Densa home" in container.start(status=1)
    container.volume = container.home.parent
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert "chown -R 54321" in container.start(status=1)


@pytest.mark.parametrize("name", ["site/densa.toml", "coordinator/coordinator.toml"])
def test_the_examples_get_a_certificate_that_is_kept_until_it_is_due(container, commands, name):
    container.start((EXAMPLES / name).read_text(), Path(name).name)
    assert commands == [["serve"] if "site" in name else ["coordinator", "serve"]]
    path, key = container.home / certificate.CERTIFICATE, container.home / certificate.KEY
    first = path.read_bytes()
    names = x509.load_pem_x509_certificate(first).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    assert {*names.value.get_values_for_type(x509.DNSName)} == {socket.gethostname(), "localhost"}
    container.start()
    assert path.read_bytes() == first
    path.write_bytes(self_signed_certificate(keys.load_key(key), ["localhost"], days=30))
    assert "self-signed" in container.start()
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key)


def test_a_mounted_certificate_takes_the_place_of_the_self_signed_one(container):
    public = NORTH + 'http.host = "0.0.0.0"\n'
    container.start(public)
    container.start(public + 'http.tls_certificate = "/own.crt"\nhttp.tls_key = "/own.key"')
    assert container.settings.http.tls_certificate == Path("/own.crt")
    container.start(NORTH)
    assert container.settings.http.url == "http://127.0.0.1:8104"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["site/densa.toml", "coordinator/coordinator.toml"])
def test_a_start_can_be_killed_at_any_step(tmp_path, name):
    text, file = (EXAMPLES / name).read_text(), Path(name).name
    changed = text + "[backup]\nkeep = 3\n"
    Container(tmp_path / "imports").start(text, file)
    for step in itertools.count():
        container = Container(tmp_path / str(step))

        def start_twice(container=container):
            container.start(text, file)
            container.start(changed, file)

        was_killed = is_killed(start_twice, step)
        container.start(changed, file)
        home = (Site if "site" in name else CoordinatorHome)(container.home)
        assert home.settings.backup.keep == 3
        assert home.settings.http.host == tomllib.loads(text)["http"]["host"]
        pairs = [(container.home / certificate.CERTIFICATE, container.home / certificate.KEY)]
        if isinstance(home, CoordinatorHome):
            pairs.append((home.keys / "authority.crt", home.keys / "authority.key"))
        for pair in pairs:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*pair)
        if not was_killed:
            break
    assert step > 10
