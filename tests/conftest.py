import contextlib
import fcntl
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import servers
from tests.certificates import Authority
from tests.proxy import Proxy
from tests.requirements import CORPUS, ROOT, missing
from tests.scheduling import batch_policy, in_batch
from tests.stores import PluginStore, S3Store, local_store, memory_store

servers.isolate_environment()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(10_000)  # With the usual 700, imports alone spend seconds in the collector.
frozen_at = 0


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests and heavy needs")
    parser.addoption("--botocore", action="store_true", help="turn S3's native transport off")
    parser.addoption("--all-stores", action="store_true", help="add Samba to the real servers")
    parser.addoption("--soak", type=int, default=25, help="operations for each thread of the soak")
    parser.addoption("--soak-seed", type=int, default=0)


def pytest_configure(config):
    if config.getoption("botocore"):
        os.environ["TFVFS_S3_NATIVE"] = "false"


# These wait on faults, or import TensorFlow, Dask, pandas or a cloud's client as they load.
HEAVY = ["bridge", "cluster", "faults", "fsspec_backends", "libraries", "other_stores"]


def pytest_ignore_collect(collection_path, config):
    heavy = any(collection_path == ROOT / "tests" / name for name in HEAVY)
    return True if heavy and config.getoption("quick") else None


def is_quick(item):
    """A test that runs on every store runs on the local one and in memory."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    on_a_server = any(isinstance(value, str) and value in ("moto", "minio") for value in values)
    needs_more = {"tf", "minio", "counted"} & set(item.fixturenames)
    return not (item.get_closest_marker("slow") or on_a_server or needs_more)


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
    # Each worker starts with one stretch of the tests, so only the first imports TensorFlow.
    items.sort(key=lambda item: "tf" not in item.fixturenames)


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """Keeps what has been imported out of each later collection, which would take a second."""
    global frozen_at
    if len(sys.modules) > frozen_at + 100:
        gc.collect()
        gc.freeze()
        frozen_at = len(sys.modules)


@pytest.fixture
def batch():
    with batch_policy():
        yield


@pytest.fixture(scope="session")
def moto():
    with in_batch(servers.moto_server()) as server:
        yield server


@pytest.fixture(scope="session")
def server_folder():
    """Makes folders for servers' and databases' own files. They are in memory if it has room, since
    MinIO and SQLite spend much of their time syncing a disk. The local driver gets a real one."""
    roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 8 << 30
    home = Path("/dev/shm" if roomy else tempfile.gettempdir())
    prefix = f"tfvfs-servers-{os.getuid()}-"
    for left in home.glob(f"{prefix}*"):  # By a run that was killed.
        with contextlib.suppress(OSError), open(left / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(left)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=home) as top,
        open(f"{top}/new", "w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(lock.name, f"{top}/lock")
        yield lambda: Path(tempfile.mkdtemp(dir=top))


@pytest.fixture(scope="session")
def minio(server_folder):
    if not servers.find_minio():
        missing("MinIO is not on PATH (conda-forge has it as minio-server)")
    settings = {"GOGC": "400", "MINIO_SCANNER_SPEED": "slowest"}
    with in_batch(servers.minio_server(server_folder(), **settings)) as server:
        yield server


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def new_store(request, tmp_path, server_folder, authority, monkeypatch):
    """Makes a store of a kind: local, memory, plugin, moto or minio. Faults come over TLS."""
    with contextlib.ExitStack() as stack:

        def make(kind, proxied=False, tls=request.path.parent.name == "faults", **options):
            if kind == "local":
                return local_store(tmp_path)
            if kind == "plugin":
                return PluginStore(server_folder())
            if kind == "memory":
                store = memory_store()
                stack.callback(store.env.delete_recursively, store.root)
                return store
            server = request.getfixturevalue(kind)
            if not proxied:
                return S3Store(server, None, **options)
            monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.bundle))
            proxy = Proxy(server.port, authority.server_context() if tls else None)
            return S3Store(server, stack.enter_context(contextlib.closing(proxy)), **options)

        yield make


@pytest.fixture(params=["local", "memory", "moto", "minio"])
def store(request, new_store):
    """Each built-in driver, at its default settings."""
    return new_store(request.param)


@pytest.fixture(params=["local", "memory", "plugin", "minio"])
def any_store(request, new_store):
    return new_store(request.param)


@pytest.fixture
def counted(new_store):
    """MinIO behind the proxy, with tfvfs left to find out what it does with conditions."""
    return new_store("minio", proxied=True, conditions="auto")


@pytest.fixture
def s3(new_store):
    """moto, behind a proxy that logs requests and injects faults."""
    return new_store("moto", proxied=True)


@pytest.fixture(params=["moto", "minio"])
def any_s3(request, new_store):
    """Each S3 server, behind the proxy."""
    return new_store(request.param, proxied=True)


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        # It is not ours to ship, so even CI does without it.
        pytest.skip("the corpus of real TensorFlow files is not at ../shared/corpus")
    return CORPUS


@pytest.fixture(scope="session")
def tf():
    try:
        import tensorflow
    except ImportError:
        missing("TensorFlow is not installed (it is in the extra `oracle`)")
    return tensorflow


@pytest.fixture
def patient(monkeypatch):
    """For an exact count of requests: a reply that a busy machine delays is not asked for again."""
    monkeypatch.setattr("tfvfs._system.stragglers._SHORTEST_WAIT", 60)
