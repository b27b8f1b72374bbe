import pytest

from tests.fsspec_backends.backends import serve
from tfvfs import conformance

# Azure reads a backslash in a name as a slash, so the driver refuses such a name.
BEYOND_THE_SERVICE = {"abfs": ["names/quotes"]}


@pytest.mark.parametrize("kind", ["gs", "abfs", "ftp", "sftp"])
@pytest.mark.usefixtures("batch")
def test_a_backend_that_writes_keeps_the_contract(kind, tmp_path):
    # A server of its own: ten minutes on, Azurite would stand still for half a minute while it
    # collects the files that the suite has deleted.
    with serve(kind, tmp_path) as server:
        report = conformance.run(server.root(), env=server.env())
    assert [f.case for f in report.failures] == BEYOND_THE_SERVICE.get(kind, []), str(report)
    assert len(report.skipped) < len(report.results) / 5


@pytest.mark.usefixtures("batch")
def test_a_read_only_http_server_keeps_the_contract(backend):
    server = backend("http")
    env = server.env(literal_names=True)
    report = conformance.run(server.root(), env=env, mirror=server.folder)
    assert report.passed, str(report)


@pytest.mark.usefixtures("batch")
def test_the_driver_for_any_other_backend_keeps_the_contract(tmp_path):
    report = conformance.run(f"local://{tmp_path}")
    assert report.passed, str(report)
