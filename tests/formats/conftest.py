import pytest

from tests.formats.samples import Local
from tfvfs.plugins import Env


@pytest.fixture
def local(tmp_path):
    return Local(tmp_path, Env())
