import contextlib
import shutil

import pytest

from tests.other_stores.servers import SERVERS
from tests.scheduling import in_batch


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Gives the real server of a kind, which starts on first use. SeaweedFS is busy even when
    nobody calls it, so none outlives its module."""
    running = {}
    with contextlib.ExitStack() as stack:

        def get(kind):
            if kind not in running:
                folder = tmp_path_factory.mktemp(kind)
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                running[kind] = stack.enter_context(in_batch(SERVERS[kind](folder)))
            return running[kind]

        yield get


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        everywhere = metafunc.config.getoption("all_stores")
        metafunc.parametrize("kind", [kind for kind in SERVERS if everywhere or kind != "smb"])
