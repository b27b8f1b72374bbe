import importlib
import sys
import textwrap

import pytest

import tfvfs

DRIVER = """
import tfvfs

class {name}(tfvfs.Driver):
    schemes = {schemes!r}

    def __init__(self, scheme, greeting: str = "hello", repeat: int = 1, api_token: str = ""):
        self.data = f"{{greeting}} {{scheme}}".encode() * repeat
        self.api_token = api_token

    def stat(self, path):
        if path == "leak":
            raise RuntimeError(f"rejected {{self.api_token}} at https://user:hunter2@host/?sig=abc")
        return tfvfs.FileStatistics(len(self.data))

    def list(self, path, prefix):
        return []

    def read(self, path, offset, length, condition):
        return tfvfs.Chunk(self.data[offset : offset + length])
"""


def source(*schemes, name="Greeter"):
    return DRIVER.format(name=name, schemes=schemes)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Installs a package of one module, with these entry points, as pip lays it out."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def install(module, text, **points):
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(text)
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{scheme} = {target}" for scheme, target in points.items()]
        (info / "entry_points.txt").write_text("\n".join(["[tfvfs.plugins]", *lines]))
        importlib.invalidate_caches()
        return tmp_path / f"{module}.py"

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_an_entry_point_is_imported_only_when_its_scheme_is_used(site):
    site("lazy", source("one", "two"), one="lazy:Greeter", two="lazy")
    env = tfvfs.Env()
    assert {"one", "two"} < set(env.schemes()) and not env.path_exists("memory://nothing")
    assert "lazy" not in sys.modules
    assert (env.read_bytes("one://f"), env.read_bytes("two://f")) == (b"hello one", b"hello two")


def test_a_plugin_loads_by_name_path_or_module_and_again_without_harm(site):
    path = site("loose", source("one", "two"))
    env = tfvfs.Env()
    for plugin in ("loose", path, str(path), importlib.import_module("loose")):
        fresh = tfvfs.Env()
        assert fresh.load_plugin(plugin) == env.load_plugin(plugin) == ["one", "two"]
        assert fresh.read_bytes("two://f") == b"hello two"


def test_a_broken_plugin_takes_no_other_scheme_down(site, monkeypatch, caplog):
    site("crashes", "import not_installed_anywhere", bad="crashes:Driver")
    site("exits", "raise SystemExit(3)", worse="exits:Driver")
    site("squatter", source("memory"), memory="squatter:Greeter")
    site("fine", source("good"), good="fine:Greeter")
    listed = site("listed", source("extra"))
    monkeypatch.setenv("TFVFS_PLUGINS", f"no_such_module, {listed}")
    env = tfvfs.Env()
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"crashes 1\.0.*install not_installed"):
        env.path_exists("bad://f")
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"exits 1\.0"):
        env.path_exists("worse://f")
    assert env.read_bytes("good://f") + env.read_bytes("extra://f") == b"hello goodhello extra"
    assert not env.path_exists("memory://nothing")
    assert "no_such_module" in caplog.text
    with pytest.raises(tfvfs.UnimplementedError, match="pip install") as caught:
        env.path_exists("unknown://f")
    assert "squatter" in str(caught.value) and "no_such_module" in str(caught.value)


def test_a_scheme_that_two_packages_claim_is_refused_until_one_is_chosen(site):
    site("first", source("both"), both="first:Greeter")
    site("second", source("both"), both="second:Greeter")
    env = tfvfs.Env()
    with pytest.raises(tfvfs.FailedPreconditionError, match="uninstall one") as caught:
        env.path_exists("both://f")
    assert "first 1.0" in str(caught.value) and "second 1.0" in str(caught.value)
    env.load_plugin("second")
    assert env.read_bytes("both://f") == b"hello both"


def test_a_plugin_with_a_taken_scheme_adds_none_of_its_schemes(site):
    env = tfvfs.Env()
    path = site("greedy", source("free", "s3"))
    with pytest.raises(tfvfs.AlreadyExistsError, match=r"s3://.*greedy\.py.*replace=True"):
        env.load_plugin(path)
    assert "free" not in env.schemes()
    env.load_plugin(path, replace=True)
    assert env.read_bytes("s3://f") == b"hello s3"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (source("x").replace("def list", "def ls"), r"add list\(self, path, prefix\)"),
        (source("x").replace(", condition", ""), r"write def read\(self, path, offset"),
        (source("x").replace("def stat", "async def stat"), r"is an async def.*write def stat"),
        (source("x") + "    def delete(self, path): pass\n", "add open_write.*make_dir"),
        (source("x") + "    capabilities = {'atomic_writes'}\n", "tfvfs.Capabilities"),
        (source("x") + source("x", name="Other"), "Greeter and Other both claim x://"),
        (source(), "serves no scheme"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_with_its_name_and_the_fix(site, text, words):
    with pytest.raises(tfvfs.FailedPreconditionError, match=rf"flawed\.py.*{words}"):
        tfvfs.Env().load_plugin(site("flawed", text))


def test_a_driver_that_misses_a_file_at_start_is_not_a_missing_path(site):
    text = source("x") + textwrap.indent("def __init__(self): open('no-such-settings')", "    ")
    env = tfvfs.Env()
    env.load_plugin(site("needy", text))
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"failed to start.*no-such-settings"):
        env.path_exists("x://f")


def test_options_come_from_the_environment_then_the_env_and_are_typed(site, monkeypatch):
    site("typed", source("my-store"), **{"my-store": "typed:Greeter"})
    monkeypatch.setenv("TFVFS_MY_STORE_REPEAT", "2")
    monkeypatch.setenv("TFVFS_MY_STORE_GREETING", "overruled")
    env = tfvfs.Env(options={"my-store": {"greeting": "hi"}})
    assert env.read_bytes("my-store://f") == b"hi my-store" * 2


def test_a_misspelt_option_is_an_error_that_suggests_the_right_one(site, monkeypatch):
    site("typed", source("x"), x="typed:Greeter")
    with pytest.raises(tfvfs.InvalidArgumentError, match="did you mean endpoint_url"):
        tfvfs.Env(options={"s3": {"endpoint": "http://127.0.0.1:9"}})
    with pytest.raises(tfvfs.InvalidArgumentError, match="did you mean greeting"):
        tfvfs.Env(options={"x": {"greting": "hi"}}).path_exists("x://f")
    monkeypatch.setenv("TFVFS_X_REPAET", "2")
    with pytest.raises(tfvfs.InvalidArgumentError, match="TFVFS_X_REPAET; did you mean repeat"):
        tfvfs.Env().path_exists("x://f")


def test_a_backends_exception_is_only_the_cause_and_secrets_stay_out(site):
    env = tfvfs.Env(options={"x": {"api_token": "t0ps3cret"}})
    env.load_plugin(site("leaky", source("x")))
    with pytest.raises(tfvfs.UnknownError, match="stat x://leak: RuntimeError: rejected") as caught:
        env.stat("x://leak")
    assert isinstance(caught.value.__cause__, RuntimeError)
    assert not any(secret in str(caught.value) for secret in ("t0ps3cret", "hunter2", "abc"))


def test_an_api_version_is_not_read(site):
    (env := tfvfs.Env()).load_plugin(site("dated", source("x") + "    api_version = 1\n"))
    assert env.read_bytes("x://f") == b"hello x"
