import fcntl
import gc
import os
import secrets
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from birads import telemetry

telemetry.disable_telemetry()
os.environ.pop("DENSA_HOME", None)
# Two workers and their daemons share the cores, so threads that spin only take time from others.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
gc.set_threshold(20_000)  # each full collection walks all of torch

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither worker is left alone at the end."""
    longest = (
        "test_two_years.py",
        "test_killed.py",
        "test_masked.py",
        "test_private.py",
        "test_hangs.py",
        "test_console.py",
        "test_adaptation.py",
        "test_demo.py",
        "test_backfill.py",
        "test_daemon.py",
        "test_federation.py",
        "test_architectures.py",
        "test_backends.py",
    )
    items.sort(key=lambda item: (*longest, item.path.name).index(item.path.name))


@pytest.fixture(scope="session")
def test_data():
    """Real mammograms, which are not part of the project."""
    folder = os.environ.get("DENSA_TEST_DATA")
    if not folder or not Path(folder, "dicom").is_dir():
        pytest.skip("DENSA_TEST_DATA names no folder with real images")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, request):
    """A model trained on phantoms, once for all workers. Its signing key is ../bundle.key."""
    root = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):  # under xdist, each worker has a subfolder
        root = root.parent
    folder = root / "bundle"
    with (root / "bundle.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            from tests.support.local_federation import TINY, LocalSite, run_job

            work = tmp_path_factory.mktemp("training")
            run_job(TINY, {"only": LocalSite(work / "site", (64, 16, 0))}, work)
            work.rename(folder)
    return folder / "model"


@pytest.fixture(scope="session")
def small_bundle(tmp_path_factory):
    """A working bundle of a few hundred bytes, for tests that copy many."""
    from tests.support.releases import write_small_bundle

    return write_small_bundle(tmp_path_factory.mktemp("small") / "model")


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    from agent.home.site import Site

    home = tmp_path_factory.mktemp("empty") / "home"
    Site.create(home, {"site": "test"}, split_key="tests").db.close()
    return home


@pytest.fixture
def site(empty_home, tmp_path):
    """A copy with a key of its own, since the migrations take longer than most tests."""
    from agent.home.site import Site

    home = shutil.copytree(empty_home, tmp_path / "home")
    (home / "keys/pseudonym.key").write_text(secrets.token_hex(32))
    return Site(home)


@pytest.fixture(scope="session")
def decoders():
    from dicom_bridge.decoding.pool import DecoderPool

    with DecoderPool() as pool:
        yield pool


@pytest.fixture
def local_site(site, decoders, bundle, tmp_path):
    """A site with a promoted model, and no daemon."""
    from tests.support.in_process_site import InProcessSite

    local_site = InProcessSite(site, decoders, tmp_path / "in")
    local_site.serve(bundle)
    return local_site


@pytest.fixture(scope="session")
def synthetic_decoders():
    """Decoders that admit synthetic 2D."""
    from birads.screening import EligibilitySettings
    from dicom_bridge.decoding.pool import DecoderPool

    with DecoderPool(1, screening=lambda: EligibilitySettings(synthetic_2d=True)) as pool:
        yield pool


@pytest.fixture
def tomosynthesis_site(site, synthetic_decoders, bundle, tmp_path):
    """Like `local_site`, and it admits synthetic 2D."""
    from tests.support.in_process_site import InProcessSite

    local_site = InProcessSite(site, synthetic_decoders, tmp_path / "in")
    local_site.serve(bundle)
    return local_site


@pytest.fixture
def pacs(site):
    """The objects that the site sends to PACS."""
    from tests.support.in_process_site import mock_pacs

    with mock_pacs() as objects:
        site.settings_file.change({"results.pacs": objects.address})
        yield objects


@pytest.fixture
def gateway(tmp_path):
    from agent.daemon.http import serve_http
    from tests.support.gateway import Gateway

    gateway = Gateway(tmp_path)
    tls = gateway.coordinator.authority.issue_server_certificate("127.0.0.1")
    with (
        serve_http(gateway.app, "127.0.0.1", gateway.port, tls, "") as gateway.reload,
        gateway.http,
    ):
        yield gateway
