"""The second example plugin is certified on a real Valkey server, outages included."""

import shutil
import subprocess
import time

import pytest

import tfvfs
from tests.requirements import ROOT, missing
from tests.servers import free_port
from tfvfs import conformance

pytestmark = pytest.mark.slow


class Server:
    def __init__(self, folder):
        import valkey

        self.folder, self.port = folder, free_port()
        self.client = valkey.Valkey("127.0.0.1", self.port)
        self.down = valkey.ConnectionError

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        options += ["--save", "", "--rdbcompression", "no"]
        self.process = subprocess.Popen(["valkey-server", *options], stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                return self.client.ping()
            except self.down:
                time.sleep(0.02)
        raise RuntimeError("valkey-server did not start")

    def stop(self):
        self.client.shutdown(save=True)
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    if not shutil.which("valkey-server"):
        missing("valkey-server is not on PATH")
    server = Server(tmp_path)
    server.start()
    yield server
    server.process.kill()
    server.process.wait()


@pytest.mark.usefixtures("batch")
def test_the_example_keeps_the_contract(server):
    with tfvfs.Env(options={"valkey": {"url": f"valkey://127.0.0.1:{server.port}"}}) as env:
        env.load_plugin(ROOT / "examples/valkey-plugin/tfvfs_valkey.py")
        hooks = conformance.Hooks(stop=server.stop, start=server.start)
        report = conformance.run("valkey://bucket", env=env, hooks=hooks)
    assert report.passed and set(report.methods) <= set(report.proven), str(report)
    assert report.safety["Several writers"] == report.safety["Outages"] == "safe"
    assert {result.case for result in report.results} >= {"outages/looking", "outages/changing"}
    assert server.client.dbsize() == 0
