import contextlib
import os

import pytest

from tests.fsspec_backends.backends import Site, serve
from tests.proxy import Proxy
from tests.scheduling import in_batch

for name in list(os.environ):
    if name.startswith(("AZURE_", "GOOGLE_", "GCSFS_", "FSSPEC_", "STORAGE_EMULATOR")):
        del os.environ[name]
os.environ.update(NO_GCE_CHECK="true", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")


@pytest.fixture(scope="session")
def backend(tmp_path_factory):
    """Gives the server of a kind, which starts on first use."""
    running = {}
    with contextlib.ExitStack() as stack:

        def get(kind):
            if kind not in running:
                folder = tmp_path_factory.mktemp(kind)
                running[kind] = stack.enter_context(in_batch(serve(kind, folder)))
            return running[kind]

        yield get


@pytest.fixture
def site(request, backend):
    """Parametrize it with kinds. Those that speak HTTP are behind the proxy."""
    server = backend(request.param)
    if server.scheme in ("ftp", "sftp"):
        yield Site(server)
        return
    with contextlib.closing(Proxy(server.port)) as proxy:
        yield Site(server, proxy)
