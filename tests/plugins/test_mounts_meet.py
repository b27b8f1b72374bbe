"""A mount beside its own scheme, another mount, and a bucket's options."""

import os
import pickle

import pytest

import tfvfs
from tests.fakes import Plain

KEYS = {"access_key_id": "first", "secret_access_key": "first secret", "session_token": "token"}


def test_a_file_is_no_place_for_a_mount(any_store):
    env, uri = any_store.env, any_store.uri("model.bin")
    env.write_bytes(uri, b"only copy")
    env.mount("m", uri)
    for source, target in (("m://", uri), (uri, "m://")):
        with pytest.raises(tfvfs.FailedPreconditionError):
            env.rename_file(source, target)
    assert env.read_bytes(uri) == b"only copy"


def test_an_overlap_is_seen_through_a_driver_of_its_own(s3):
    s3.put("team/a/a/f", b"inner")
    s3.put("team/a/f", b"outer")
    s3.env.mount("m", s3.uri("team"), timeout=60)
    with pytest.raises(tfvfs.InvalidArgumentError, match="one holds the other"):
        s3.env.sync("m://a", s3.uri("team"))
    with pytest.raises(tfvfs.InvalidArgumentError, match="into itself"):
        s3.env.rename_dir("m://a", s3.uri("team/a/sub"))
    assert s3.env.read_bytes("m://a/f") == b"outer"


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
def test_a_rename_out_of_a_mount_keeps_the_attributes(s3, options):
    told = {"ContentType": "text/x-notes", "Metadata": {"owner": "team"}}
    s3.client.put_object(Bucket=s3.bucket, Key="root/team/f", Body=b"data", **told)
    s3.env.mount("m", s3.uri("team"), **options)
    s3.env.rename_file("m://f", s3.uri("g"))
    found = s3.client.head_object(Bucket=s3.bucket, Key="root/g")
    assert (found["ContentType"], found["Metadata"]["owner"]) == ("text/x-notes", "team")


def test_a_move_that_was_cut_short_is_not_taken_for_that_of_another_mount(tmp_path):
    class Stuck(Plain):
        def remove_dir(self, path):
            raise tfvfs.UnavailableError("down")

    env = tfvfs.Env(options={name: {"retry_budget": 0} for name in "ab"})
    for name in "ab":
        env.register(name, Stuck)
        env.recursively_create_dir(f"{name}://run")
        env.write_bytes(f"{name}://run/f", name.encode())
    with pytest.raises(tfvfs.UnavailableError):
        env.rename_dir("a://run", tmp_path / "target")
    with pytest.raises(tfvfs.FailedPreconditionError, match="not empty"):
        env.rename_dir("b://run", tmp_path / "target")
    assert (tmp_path / "target/f").read_bytes() == b"a"


@pytest.mark.parametrize(
    "login", [{"access_key_id": "second", "secret_access_key": "x"}, {"profile": "other"}]
)
def test_a_login_replaces_the_whole_of_another(login):
    env = tfvfs.Env(options={"s3": KEYS, "s3://b": login})
    env.mount("m", "s3://c", **login)
    for one, place in ((env, "s3://b"), (env, "m"), (env.with_options("s3", **login), "s3")):
        assert {key: one.get_configuration(place, key) for key in KEYS} == {
            key: login.get(key) for key in KEYS
        }


def test_a_mount_follows_the_options_of_its_bucket_and_of_an_outer_mount(s3):
    env, bucket = s3.env, f"s3://{s3.bucket}"
    env.mount("all", "s3://")
    env.mount("outer", s3.uri("team"))
    env.mount("inner", "outer://sub")
    places = ["inner://f", f"all://{s3.bucket}/root/team/sub/f"]
    env.write_bytes(places[0], b"data")
    assert [env.read_bytes(uri) for uri in places] == [b"data"] * 2
    assert env.with_options("outer", timeout=7).get_configuration("inner", "timeout") == 7
    env.set_configuration(bucket, "strict", True)
    assert all(map(env.needs_directories, places))
    assert env.new_client().needs_directories(places[1])
    assert not env.with_options("s3", strict=False).needs_directories(places[1])


@pytest.mark.parametrize("name", ["../x", "a/../../x", "%2e%2e/x", "..%2fx"])
def test_no_name_climbs_out_of_a_mount_on_the_web(name):
    env = tfvfs.Env()
    env.mount("web", "http://127.0.0.1:9/public")
    with pytest.raises(tfvfs.InvalidArgumentError, match="out of the mount"):
        env.read_bytes(f"web://{name}")


def test_a_local_mount_is_a_local_folder(tmp_path):
    env = tfvfs.Env()
    env.mount("m", tmp_path / "place")
    env.recursively_create_dir("m://")
    env.recursively_create_dir("m://sub")
    with pytest.raises(tfvfs.InvalidArgumentError):
        env.delete_recursively("m://../sub")
    with tfvfs.local_path("m://sub", env=env) as path:
        assert os.path.samefile(path, tmp_path / "place/sub")


def test_an_env_that_is_made_from_another_has_the_file_as_it_was_read(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text('[mounts.cache]\nuri = "."\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFVFS_CONFIG", "c.toml")
    monkeypatch.setenv("TFVFS_CACHE_MAX_BYTES", "1000000")
    env = tfvfs.Env()
    packed = pickle.dumps(env.with_options("s3", timeout=5))
    monkeypatch.chdir("/")
    for other in (env.new_client(), env.with_options("s3", timeout=6), pickle.loads(packed)):
        assert other.get_children("cache://") == ["c.toml"]


def test_the_configuration_hides_what_http_sends():
    secrets = {"headers": {"Authorization": "hush", "X-Api-Key": "hush"}, "cookies": {"a": "hush"}}
    env = tfvfs.Env(options={"https": secrets | {"auth": ("me", "hush")}})
    assert "hush" not in repr(env.get_configuration("https"))
