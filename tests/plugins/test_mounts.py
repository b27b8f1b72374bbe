"""Mounts, and the file that holds them and options."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tfvfs
from tfvfs import conformance


def test_a_mount_is_its_place_and_nothing_else(any_store):
    env, team = any_store.env, any_store.uri("team")
    env.recursively_create_dir(team)
    env.write_bytes(any_store.uri("outside"), b"not ours")
    env.mount("data", team)
    env.recursively_create_dir("data://a")
    env.write_bytes("data://a/f", b"one")
    assert env.read_bytes(f"{team}/a/f") == b"one"
    env.write_bytes(f"{team}/a/f", b"two")
    assert env.read_bytes("data://a/f") == b"two"
    assert env.get_children("data://") == ["a"]
    assert env.get_matching_paths("data://*/f") == ["data://a/f"]
    with pytest.raises((tfvfs.NotFoundError, tfvfs.InvalidArgumentError)):
        env.read_bytes("data://../outside")
    with pytest.raises(tfvfs.FailedPreconditionError):
        env.delete_recursively("data://")


def test_a_mount_and_its_place_are_known_to_be_one(any_store):
    env, team = any_store.env, any_store.uri("team")
    env.recursively_create_dir(f"{team}/d")
    env.write_bytes(f"{team}/d/f", b"only copy")
    env.mount("data", team)
    env.rename_file("data://d/f", f"{team}/d/f")
    with pytest.raises(tfvfs.InvalidArgumentError, match="one holds the other"):
        env.sync("data://d", team, delete=True)
    assert env.read_bytes("data://d/f") == b"only copy"


def test_checkpoints_and_folders_work_at_the_top_of_a_mount(any_store):
    env = any_store.env
    env.recursively_create_dir(any_store.uri("run"))
    env.mount("run", any_store.uri("run"))
    for step in (1, 2, 3):
        tfvfs.save_checkpoint(f"run://ckpt-{step}", {"w": np.full(3, step)}, max_to_keep=2, env=env)
    assert tfvfs.latest_checkpoint("run://", env=env) == "run://ckpt-3"
    assert tfvfs.load_checkpoint("run://", env=env)["w"].tolist() == [3, 3, 3]
    assert not env.path_exists("run://ckpt-1.index")
    assert len(tfvfs.FileSet("run://*.index", env=env)) == 2


def test_a_mount_costs_no_request_and_shares_the_cache(s3):
    s3.env.write_bytes(s3.uri("team/f"), content := bytes(3 << 20))
    s3.env.mount("data", s3.uri("team"))
    counts = []
    for uri in (s3.uri("team/f"), "data://f"):
        s3.env.flush_caches()
        s3.proxy.requests.clear()
        assert s3.env.read_bytes(uri) == content
        counts.append(len(s3.proxy.requests))
    s3.proxy.requests.clear()
    assert s3.env.read_bytes(s3.uri("team/f")) == content
    assert counts[0] == counts[1] and len(s3.proxy.requests) == 1


def test_a_read_only_mount_refuses_every_change(tmp_path):
    (tmp_path / "f").write_bytes(b"kept")
    env = tfvfs.Env()
    env.mount("data", tmp_path, read_only=True)
    for change in (
        lambda: env.write_bytes("data://f", b"x"),
        lambda: env.new_appendable_file("data://f"),
        lambda: env.delete_file("data://f"),
        lambda: env.rename_file("data://f", tmp_path / "g"),
        lambda: env.create_dir("data://d"),
    ):
        with pytest.raises(tfvfs.UnimplementedError, match="read-only"):
            change()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("f", b"kept")]


def test_sync_works_between_two_endpoints(new_store):
    here, there = new_store("moto"), new_store("minio")
    here.env.write_bytes(here.uri("run/a/f"), b"bytes")
    names = ("endpoint_url", "access_key_id", "secret_access_key")
    options = {name: there.env.get_configuration("s3", name) for name in names}
    here.env.mount("backup", there.uri("copies"), **options)
    here.env.sync(here.uri("run"), "backup://run")
    assert there.env.read_bytes(there.uri("copies/run/a/f")) == b"bytes"


def test_a_mount_is_pickled_and_copied_with_its_env(tmp_path):
    (tmp_path / "f").write_bytes(b"x")
    env = tfvfs.Env()
    env.mount("data", tmp_path)
    assert env.with_options("s3", timeout=3).read_bytes("data://f") == b"x"
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_bytes('data://f'))"
    assert (
        subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(env))
        == b"b'x'\n"
    )


@pytest.mark.slow
@pytest.mark.usefixtures("batch")
@pytest.mark.parametrize("kind", ["local", "minio"])
def test_a_mount_keeps_the_contract(new_store, kind):
    store = new_store(kind)
    store.env.recursively_create_dir(store.uri("team"))
    store.env.mount("data", store.uri("team"))
    report = conformance.run("data://", env=store.env)
    assert report.passed, str(report)


def test_the_file_gives_mounts_and_options_also_to_the_command(tmp_path, monkeypatch):
    (tmp_path / "tfvfs/files").mkdir(parents=True)
    (tmp_path / "tfvfs/files/f").write_text("hello")
    text = '[mounts.data]\nuri = "files"\n[options.s3]\ntimeout = 7\npart_size = 6000000\n'
    (tmp_path / "tfvfs/config.toml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TFVFS_S3_TIMEOUT", "9")
    values = tfvfs.Env().get_configuration("s3")
    assert (values["timeout"], values["part_size"]) == (9, 6_000_000)
    command = [sys.executable, "-m", "tfvfs.cli", "cat", "data://f"]
    assert subprocess.check_output(command) == b"hello"


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[mounts.a]\nuri = \n", "line 2"),
        ("[mount.a]\nuri = 'x'\n", "mount is not one of"),
        ("[mounts.a]\nread_only = true\n", "mounts.a.uri"),
        ("[mounts.a]\nuri = 'x'\nread_only = 'no'\n", "mounts.a.read_only"),
        ("[mounts.s3]\nuri = 'x'\n", "mounts.s3"),
        ("[mounts.a]\nuri = 's3://b'\nendpoint = 'x'\n", "endpoint in .mounts.a."),
        ("[options.s3]\ntimeout = 'soon'\n", "timeout in .options.s3."),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_an_error_with_its_line_or_key(tmp_path, monkeypatch, text, told):
    if text is not None:
        (tmp_path / "c.toml").write_text(text)
    monkeypatch.setenv("TFVFS_CONFIG", str(tmp_path / "c.toml"))
    with pytest.raises(tfvfs.InvalidArgumentError, match=told) as raised:
        tfvfs.Env()
    assert "c.toml" in str(raised.value)


def test_the_system_resolves_two_dots_after_a_link(tmp_path):
    (tmp_path / "x/y").mkdir(parents=True)
    (tmp_path / "link").symlink_to("x/y")
    for folder, text in (("m", "wrong"), ("x/m", "right")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "f").write_text(text)
    (env := tfvfs.Env()).mount("data", tmp_path)
    assert env.read_bytes("data://link/../m/f") == b"right"
    with tfvfs.local_path(f"{tmp_path}/link/../m", include="f") as path:
        assert env.read_bytes(f"{path}/f") == b"right"


def test_two_dots_after_a_link_do_not_leave_the_mount(tmp_path):
    (tmp_path / "in/x").mkdir(parents=True)
    (tmp_path / "in/x/top").symlink_to("..")
    (tmp_path / "outside").write_text("secret")
    (env := tfvfs.Env()).mount("data", tmp_path / "in")
    with pytest.raises(tfvfs.InvalidArgumentError, match="out of the mount"):
        env.read_bytes("data://x/top/../outside")
    (tmp_path / "big/sub").mkdir(parents=True)
    (tmp_path / "big/f").write_text("linked")
    (tmp_path / "in/link").symlink_to(tmp_path / "big")
    assert env.read_bytes("data://link/sub/../f") == b"linked"
