"""The images that `make test-container` builds, with the settings of the compose file.

Buildah runs them in a chroot, which needs no container engine. So the tests themselves do what an
engine would: they leave only the volume writable, and run the image's entry point and health check.
"""

import json
import shutil
import ssl
import subprocess
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from pydicom import uid

from tests.support.daemons import eventually, is_open
from tests.support.dicomweb import RELATED, encoded, mock_archive, multipart
from tests.support.images import today, write_site

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "installers/container"
JOB = """
name = "trial"
weights = "random"
stages = 1
rounds = 1
recipe = {height = 32, width = 32}
"""


def test_an_image_gets_every_package_and_no_other_folder():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    rules = [each for each in (ROOT / ".dockerignore").read_text().splitlines() if each[0] != "#"]
    folders = {each[1:] for each in rules if each[0] == "!" and (ROOT / each[1:]).is_dir()}
    assert rules[0] == "*"
    assert folders == {*project["tool"]["importlinter"]["root_packages"]}


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


class Container:
    def __init__(self, stack, folder, image, settings, user=None):
        self.log, self.volume = folder / "log", folder / "volume"
        limit = "--ulimit", "nofile=16384:16384"
        self.name = run("buildah", "from", "--pull-never", *limit, image).stdout.strip()
        stack.callback(run, "buildah", "rm", self.name)
        self.config = json.loads(run("buildah", "inspect", self.name).stdout)["Docker"]["config"]
        root = Path(run("buildah", "mount", self.name).stdout.strip())
        (target,) = self.config["Volumes"]
        run("buildah", "config", "--volume", f"{target}-", self.name)  # or it may mount its own
        folder.mkdir()
        run("cp", "--archive", root / target[1:], self.volume)  # as for a new named volume
        self.settings = shutil.copytree(EXAMPLE / settings, folder / "settings")
        (root / "etc/hosts").write_text("127.0.0.1 localhost densa orthanc coordinator\n")
        self.options = [
            *("--isolation", "chroot", "--network", "host", "--cap-drop", "ALL"),
            *("--user", user or self.config["User"]),
            *("--no-hosts", "--volume", f"{self.volume}:{target}"),
            *("--volume", f"{self.settings}:/etc/{Path(target).name}:ro"),
        ]
        # Buildah has no --read-only. These are all that the image's user could otherwise write to.
        for each in ("/tmp", "/var/tmp", "/run/lock"):
            self.options += ["--volume", f"{root}{each}:{each}:ro"]

    def exec(self, *command, status=0):
        return run("buildah", "run", *self.options, self.name, "--", *command, status=status)

    def densa(self, *arguments, status=0):
        return self.exec("densa", *arguments, status=status).stdout.strip()

    def is_healthy(self):
        return self.exec(*self.config["Healthcheck"]["Test"][1:], status=None).returncode == 0

    @contextmanager
    def running(self, is_ready=None):
        """Yield its first process. Unless that was killed, SIGTERM must end it with status 0."""
        entry_point = self.config["Entrypoint"] + (self.config["Cmd"] or [])
        with self.log.open("a") as log:
            command = ["buildah", "run", *self.options, self.name, "--", *entry_point]
            buildah = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.buildah = buildah

        def find_first():
            assert buildah.poll() is None, self.log.read_text()
            descendants = buildah.children(recursive=True)
            with suppress(psutil.NoSuchProcess):
                return [each for each in descendants if each.name() == Path(entry_point[0]).name]

        first, *_ = eventually(find_first)
        try:
            eventually(lambda: find_first() and (is_ready or self.is_healthy)())
            descendants = first.children(recursive=True)
            yield first
        finally:
            if is_running := buildah.poll() is None:
                first.terminate()
            status = buildah.wait(60)
        assert status == 0 or not is_running, self.log.read_text()
        eventually(lambda: not any(map(_is_alive, descendants)))

    def promote(self, bundle):
        run("chmod", "-R", "a+rX", shutil.copytree(bundle, self.settings / "model"))
        imported = self.densa("model", "import", "/etc/densa/model", "--unsigned", "--json")
        self.densa("model", "promote", json.loads(imported)["id"], "--force", "a test")

    def https(self, port, token):
        trust = ssl.create_default_context(cafile=self.volume / "home/keys/self-signed.crt")
        return httpx.Client(
            base_url=f"https://localhost:{port}",
            verify=trust,
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def container(tmp_path):
    assert [*psutil.net_if_addrs()] == ["lo"], "run `make test-container`"
    with ExitStack() as stack:

        def create(name, settings, image="localhost/densa-test", **options):
            return Container(stack, tmp_path / name, image, settings, **options)

        yield create


def upload(orthanc, accession):
    for image in (images := today(accession)):
        orthanc.post("/instances", content=encoded(image)).raise_for_status()
    query = {"Level": "Instance", "Query": {"AccessionNumber": accession, "Manufacturer": "Densa"}}
    eventually(lambda: len(orthanc.post("/tools/find", json=query).json()) >= 2)
    return f"/v1/studies/{images[0].StudyInstanceUID}"


@pytest.mark.container
def test_a_site_serves_a_study_and_again_after_a_restart_a_crash_and_a_restore(container, bundle):
    site = container("site", "site")
    pacs = container("pacs", "orthanc", "localhost/densa-test-orthanc")
    pacs.options += ["--env", "ORTHANC_PASSWORD=secret"]
    orthanc = httpx.Client(
        base_url="http://127.0.0.1:8042", auth=("orthanc", "secret"), timeout=60, trust_env=False
    )
    (site.settings / "passphrase").write_text("a long passphrase")
    run("chmod", "-R", "a+rX", site.settings)
    passphrase = "--passphrase-file", "/etc/densa/passphrase"
    others = "(", "-path", "/proc", "-o", "-path", "/sys", "-o", "-path", "/dev", ")", "-prune"
    writable = site.exec(
        "find", "/", *others, "-o", "-writable", "!", "-type", "l", "-print", status=None
    )
    assert writable.stdout.split() == ["/var/lib/densa"]
    assert not site.is_healthy()

    with pacs.running(lambda: is_open(8042)):
        with site.running() as first:
            assert {each.uids().real for each in [first, *first.children(recursive=True)]} == {
                10001
            }
            site.promote(bundle)
            api = site.https(8104, site.densa("token", "create", "viewer"))
            eventually(lambda: api.get("/readyz").is_success)
            study = upload(orthanc, "FIRST")
            result = api.get(study).json()
            assert result["status"] == "assessed"
            site.densa("backup", "/var/lib/densa/site.backup", *passphrase)
        assert not site.is_healthy()

        with site.running() as first:
            assert api.get(study).json() == result
            second = upload(orthanc, "SECOND")
            (daemon,) = first.children()[0].children()
            daemon.kill()
            eventually(lambda: "ended with status -9" in site.log.read_text())
            site.buildah.wait(60)
        with site.running():
            assert api.get(second).json()["status"] == "assessed"

        moved = container("moved", "site", user="54321:0")
        for source in (site.volume / "site.backup", site.settings / "passphrase"):
            Path(shutil.copy(source, moved.settings)).chmod(0o644)
        moved.densa("restore", "/etc/densa/site.backup", *passphrase)
        with moved.running():
            assert api.get(study).json() == result


@pytest.mark.container
def test_a_site_without_c_store_serves_a_study_and_again_after_a_restart(container, bundle):
    site, images = container("site", "site"), today()
    study = f"/v1/studies/{images[0].StudyInstanceUID}"
    with mock_archive() as archive:
        (site.settings / "densa.toml").write_text(
            'site = "north"\ndicom.enabled = false\nhttp.host = "0.0.0.0"\n'
            f'results.pacs = "{archive.url}"\nresults.report = "mammography-cad"\n'
        )
        with site.running():
            assert not is_open(11112)
            site.promote(bundle)
            pacs = site.https(8104, site.densa("token", "create", "pacs", "--scope", "store"))
            api = site.https(8104, site.densa("token", "create", "viewer"))
            eventually(lambda: api.get("/readyz").is_success)
            stored = pacs.post("/dicomweb/studies", content=multipart(images), headers=RELATED)
            assert stored.status_code == 200
            eventually(lambda: len(archive.stored) == 2)
            result = api.get(study).json()
        assert result["status"] == "assessed"
        assert uid.MammographyCADSRStorage in {each.SOPClassUID for each in archive.stored}
        with site.running():
            assert api.get(study).json() == result


@pytest.mark.container
def test_the_summary_image_has_a_font_for_a_japanese_name(container):
    code = "from dicom_bridge.results.fonts import can_draw; print(can_draw('山田'))"
    assert container("site", "site").exec("python", "-c", code).stdout.strip() == "True"


@pytest.mark.container
def test_a_coordinator_under_any_user_trains_with_a_site(container):
    coordinator = container("coordinator", "coordinator", user="54321:0")
    site = container("site", "site")
    write_site(site.settings / "studies", 40)
    with (site.settings / "densa.toml").open("a") as settings:
        settings.write("[policy]\nmin_cohort = 1\n")
    (coordinator.settings / "job.toml").write_text(JOB)
    with coordinator.running(), site.running():
        site.densa("import", "/etc/densa/studies")
        site.densa("labels", "import", "/etc/densa/studies/labels.csv")
        coordinator.densa("user", "add", "admin", "--role", "operator")
        eventually(lambda: is_open(8105))
        assert coordinator.https(8105, "none").get("/", follow_redirects=True).is_success
        site.densa("enroll", coordinator.densa("coordinator", "invite", "north"))
        site.densa("policy", "accept")
        eventually(lambda: json.loads(coordinator.densa("status", "--json"))["online"])
        trained = coordinator.densa("coordinator", "run", "/etc/densa/job.toml", "--json")
        assert json.loads(trained)["model"]
        findings = json.loads(site.densa("doctor", "--json", status=1))
        assert [each["check"] for each in findings if each["state"] == "failed"] == ["pacs"]


@pytest.mark.container
def test_a_user_that_cannot_write_to_the_volume_is_told_what_to_do(container):
    stranger = container("stranger", "site", user="54321:54321")
    told = stranger.exec("densa", "container", "start", status=1).stderr
    assert "chown -R 54321" in told
