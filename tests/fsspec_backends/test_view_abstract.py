"""fsspec's own suite, on the view of memory://."""

import pytest
from fsspec.tests import abstract


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def viewed(self, new_store):
        return new_store("memory")

    @pytest.fixture
    def fs(self, viewed):
        return viewed.env.as_fsspec()

    @pytest.fixture
    def fs_path(self, viewed):
        return viewed.root


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
