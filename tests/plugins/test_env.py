import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfvfs
from tests.fakes import Plain
from tfvfs.filesystems._drivers.s3.driver import S3Driver


class Constant(Plain):
    """One file, "f", that holds the driver's greeting."""

    def __init__(self, greeting: str = "hello"):
        super().__init__()
        self.files["f"] = greeting.encode(), tfvfs.FileStatistics(len(greeting), signature="same")

    open_write, delete = tfvfs.Driver.open_write, tfvfs.Driver.delete
    make_dir, remove_dir = tfvfs.Driver.make_dir, tfvfs.Driver.remove_dir


def test_a_driver_is_built_once_on_first_use_from_many_threads():
    built, env, together = [], tfvfs.Env(), threading.Barrier(8)
    env.register("x", lambda: built.append(1) or Constant())
    assert built == [] and "x" in env.schemes()

    def read(_):
        together.wait()
        return env.read_bytes("x://f")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, range(8))) == {b"hello"}
    assert built == [1]


def test_a_taken_scheme_is_replaced_only_on_request_and_its_blocks_go_with_it():
    env = tfvfs.Env()
    env.register("x", Constant)
    assert env.read_bytes("x://f") == b"hello"
    for scheme in ("x", "X", "s3"):
        with pytest.raises(tfvfs.AlreadyExistsError, match="replace=True"):
            env.register(scheme, Constant)
    env.register("x", Constant("howdy"), replace=True)
    assert env.read_bytes("x://f") == b"howdy"


def test_an_unknown_scheme_lists_the_known_ones():
    with pytest.raises(tfvfs.UnimplementedError, match=r"did you mean memory.*file, memory, s3"):
        tfvfs.Env().path_exists("memroy://a")


def test_three_methods_make_a_read_only_driver():
    env = tfvfs.Env()
    env.register("x", Constant)
    assert env.get_matching_paths("x://*") == ["x://f"]
    with pytest.raises(tfvfs.UnimplementedError, match="read-only"):
        env.write_bytes("x://f", b"")


def test_configuration_is_per_scheme_and_checked():
    env = tfvfs.Env(options={"x": {"greeting": "howdy"}, "s3": {"secret_access_key": "hunter22"}})
    env.register("x", Constant)
    assert env.read_bytes("x://f") == b"howdy"
    env.set_configuration("x", "greeting", "salut")
    assert (env.get_configuration("x", "greeting"), env.read_bytes("x://f")) == ("salut", b"salut")
    assert env.get_configuration("s3")["secret_access_key"] == "***"
    for call in (env.get_configuration, lambda *key: env.set_configuration(*key, 1)):
        with pytest.raises(tfvfs.NotFoundError):
            call("s3", "greeting")
    with pytest.raises(tfvfs.InvalidArgumentError, match="true or false"):
        env.set_configuration("s3", "strict", "maybe")


def test_a_setting_that_the_driver_refuses_changes_nothing(s3):
    with pytest.raises(tfvfs.InvalidArgumentError, match="part_size"):
        s3.env.set_configuration("s3", "part_size", 1)
    assert s3.env.get_configuration("s3", "part_size") == 8 << 20
    assert s3.env.path_exists(s3.root)


def test_files_are_copied_and_moved_between_any_two_schemes(new_store):
    stores = [new_store(kind) for kind in ("local", "memory", "moto")]
    env, data = stores[-1].env, bytes(range(256)) * 4000
    for one, other in itertools.permutations(stores, 2):
        env.write_bytes(one.uri("f"), data)
        env.copy_file(one.uri("f"), other.uri("f"))
        assert env.read_bytes(other.uri("f")) == data
        env.rename_file(one.uri("f"), other.uri("f"))
        assert env.paths_exist([one.uri("f"), other.uri("f")]) == [False, True]
        assert env.get_children(other.root) == ["f"]
        env.delete_file(other.uri("f"))


def test_a_rename_between_two_names_for_one_store_loses_nothing(s3):
    s3.env.register("alias", S3Driver(endpoint_url=s3.endpoint))
    s3.put("f", b"only copy")
    s3.env.rename_file(s3.uri("f"), s3.uri("f").replace("s3", "alias", 1))
    assert s3.keys() == ["f"] and s3.get("f") == b"only copy"


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("", ""),
        ("//a//b/./c/../d/", "/a/b/d"),
        ("file:///a/../b", "/b"),
        ("memory://", "/"),
        ("s3://bucket/a//b/..", "bucket/a"),
    ],
)
def test_translate_name_cleans_the_path(uri, name):
    assert tfvfs.Env().translate_name(uri) == name


def test_memory_is_one_store_for_the_process(new_store):
    store = new_store("memory")
    tfvfs.write_bytes(store.uri("f"), b"shared")
    assert store.env.read_bytes(store.uri("./sub/..//f")) == b"shared"


@pytest.mark.parametrize("uri", [None, 3, "a\0b", "memory://a\0b"])
def test_what_is_not_a_uri_is_invalid(uri):
    with pytest.raises(tfvfs.InvalidArgumentError):
        tfvfs.Env().path_exists(uri)


def test_a_uri_that_pathlib_flattened_never_lands_on_local_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfvfs.InvalidArgumentError, match="lost a slash"):
        tfvfs.save_checkpoint(type(tmp_path)("s3://bucket/run/ckpt"), {"x": 1})
    assert list(tmp_path.iterdir()) == []
    tfvfs.Env().recursively_create_dir("./s3:/meant")
    assert tfvfs.Env().is_directory("s3:/meant")


def test_keys_that_a_flat_stores_listing_hides_fail_the_delete():
    class Hiding(Constant):
        capabilities = tfvfs.Capabilities(object_store=True)
        open_write = lambda self, path, condition: None  # noqa: E731
        delete = make_dir = remove_dir = lambda self, path: None

        def stat(self, path):
            return tfvfs.FileStatistics(is_directory=True)

    env = tfvfs.Env()
    env.register("x", Hiding)
    with pytest.raises(tfvfs.FailedPreconditionError, match="keys remain"):
        env.delete_recursively("x://d")


def test_a_client_ends_with_the_env_whose_drivers_it_shares(tmp_path):
    with tfvfs.Env() as env:
        client = env.new_client()
        assert client.path_exists(tmp_path)
    with pytest.raises(tfvfs.FailedPreconditionError, match="closed"):
        client.path_exists(tmp_path)
