"""``ls``, ``stat``, ``cat``, ``cp``, ``mv``, ``rm`` and ``mkdir``."""

import contextlib
import fcntl
import math
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

TREE = {"a": b"1", "sub/b *?[x]": b"22", "sub/deep/c": b"", "empty": None}


def make(root, tree):
    for name, data in tree.items():
        path = Path(root, name)
        (path if data is None else path.parent).mkdir(parents=True, exist_ok=True)
        if data is not None:
            path.write_bytes(data)


def content(root):
    """The files, and the empty directories as None."""
    return {
        str(path.relative_to(root)): path.read_bytes() if path.is_file() else None
        for path in Path(root).rglob("*")
        if path.is_file() or not any(path.iterdir())
    }


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.mark.parametrize(
    "line",
    [
        "cp f new",
        "cp f g",
        "cp f g dir/",
        "cp f missing g dir",
        "cp f g new",
        "cp f new/",
        "cp f f",
        "cp f other/f dir",
        "cp src f dir",
        "cp -r src new",
        "cp -r src new/",
        "cp -r src/ dir/",
        "cp -r src/. dir",
        "cp -r src other f dir",
        "cp -r src f",
        "cp -r src no/parent",
        "cp -r src .",
        "cp * dir",
        "mv f g",
        "mv f missing src dir",
        "mv f other/f dir",
        "mv src new/",
        "mv src/ dir",
        "mv src src/sub",
        "mv src f",
        "mv f new/",
        "mv f ./f",
        "mv src/. dir",
        "rm f missing g",
        "rm src f",
        "rm f/",
        "rm -r f/",
        "rm -rf missing src",
        "rm -r .",
        "mkdir x x/y dir z",
        "mkdir x/y",
        "mkdir -p x/y dir",
        "mkdir -p f/x",
    ],
)
def test_a_command_does_what_the_systems_own_does(tfvfs, monkeypatch, line):
    if sys.platform != "linux":
        pytest.skip("needs GNU coreutils")
    for root in ("ours", "theirs"):
        make(root, {"f": b"f", "g": b"g", "dir/old": b"o", "other/f": b"other"})
        make(f"{root}/src", TREE)
    theirs = subprocess.run(line.split(), cwd="theirs", capture_output=True)
    monkeypatch.chdir("ours")
    status, out, err = tfvfs(*line.split())
    assert (status, out, bool(err)) == (theirs.returncode, "", bool(theirs.stderr))
    assert content(".") == content("../theirs")


def test_a_tree_survives_a_trip_through_any_store(tfvfs, store):
    make("src", TREE)
    for arguments in [
        ("cp", "-r", "src", store.root),
        ("cp", "-r", store.uri("src/."), store.uri("copy/")),
        ("mv", store.uri("copy"), store.uri("moved")),
        ("mv", store.uri("moved/"), "back"),
    ]:
        assert tfvfs(*arguments, on=store) == (0, "", "")
    assert content("back") == TREE
    assert tfvfs("ls", store.root, on=store) == (0, "src\n", "")
    assert tfvfs("cat", store.uri("src/a"), store.uri("src/sub/b *?[x]"), on=store)[1] == "122"
    assert tfvfs("rm", "-r", store.uri("src"), on=store)[0] == 0
    assert store.env.get_children(store.root) == []


def test_files_go_under_a_new_prefix_and_are_copied_by_the_server(tfvfs, s3):
    s3.put("f", b"data")
    assert tfvfs("cp", s3.uri("f"), s3.uri("new/"), on=s3)[0] == 0
    assert s3.get("new/f") == b"data"
    assert not [r for r in s3.proxy.requests if r.method == "GET" and "?" not in r.path]


def test_no_key_leaves_the_target(tfvfs, s3, tmp_path):
    keys = ["../up", "x/../../up", f"{tmp_path}/absolute", "x//y", "./z", "../folder/"]
    for key in [*keys, "good"]:
        s3.put(f"t/{key}", b"" if key.endswith("/") else b"data")
    status, _, err = tfvfs("cp", "-r", s3.uri("t"), "out", on=s3)
    assert (status, err.count("left out")) == (1, len(keys))
    assert tfvfs("mv", s3.uri("t"), "moved", on=s3)[0] == 1
    assert content(tmp_path) == {"here/out/good": b"data"}
    assert len(s3.keys()) == len(keys) + 1


@pytest.mark.parametrize("link", ["src", "src/sub", "src/a", "src/empty"])
def test_no_link_in_the_target_is_written_through(tfvfs, link):
    make("src", TREE)
    make("outside", {"file": b"kept"})
    Path("out", link).parent.mkdir(parents=True)
    Path("out", link).symlink_to(Path("outside/file" if link == "src/a" else "outside").resolve())
    status, _, err = tfvfs("cp", "-r", "src", "out")
    assert status == 1 and "symbolic link" in err
    assert content("outside") == {"file": b"kept"}


@pytest.mark.parametrize("target", ["src/sub", "src/new", "alias/new", "src/sub/.."])
def test_a_directory_is_not_copied_into_itself(tfvfs, target):
    make("src", TREE)
    os.symlink("src", "alias")
    status, _, err = tfvfs("cp", "-r", "src", target)
    assert status == 1 and "into itself" in err and content("src") == TREE


def test_a_link_to_a_directory_is_not_entered_or_emptied(tfvfs, new_store):
    make("real", TREE)
    make("src", {"f": b"f"})
    os.symlink("../real", "src/link")
    status, _, err = tfvfs("cp", "-r", "src", "out")
    assert status == 1 and "src/link" in err and content("out") == {"f": b"f"}
    assert tfvfs("mv", "src/link/", new_store("memory").root)[0] == 1
    assert tfvfs("mv", "src/link", "src/renamed")[0] == 0
    assert content("real") == TREE and os.readlink("src/renamed") == "../real"


@pytest.mark.slow
def test_a_file_that_cannot_be_written_stops_no_copy_and_every_delete(tfvfs, s3):
    make("src", TREE)
    s3.proxy.inject(r"PUT .*/a$", times=math.inf, status=403, code="AccessDenied")
    status, _, err = tfvfs("cp", "-r", "src", s3.uri("t"), on=s3)
    assert (status, err.count("\n")) == (1, 1) and "PERMISSION_DENIED" in err
    assert s3.keys() == ["t/", "t/empty/", "t/sub/b *?[x]", "t/sub/deep/c"]
    assert tfvfs("mv", "src", s3.uri("m"), on=s3)[0] == 1
    assert content("src") == TREE


def test_a_store_that_keeps_failing_ends_the_copy(tfvfs, s3):
    make("src", {str(number): b"x" for number in range(60)})
    s3.proxy.inject("PUT", times=math.inf, status=503)
    status, _, err = tfvfs("cp", "-r", "src", s3.uri("t"), "-o", "retry_budget=0", on=s3)
    assert status == 1 and "were not tried" in err.splitlines()[-1] and err.count("\n") < 40


def test_an_object_does_not_hide_the_prefix_of_its_name(tfvfs, s3):
    s3.put("p", b"content")
    s3.put("p/f", b"data")
    assert "both an object and a prefix" in tfvfs("cp", "-r", s3.uri("p"), "out", on=s3)[2]
    assert tfvfs("cp", "-r", s3.uri("p/"), "out", on=s3)[0] == 0
    assert content("out") == {"f": b"data"}


def test_listings_give_sizes_and_times_and_go_on_past_a_missing_name(tfvfs, as_json):
    name = "bell\x07\x1b[2J"
    make("d", {name: b"123", "sub": None})
    os.symlink("nowhere", "d/dangling")
    os.utime(f"d/{name}", (0, 86400))
    assert tfvfs("ls", "d") == (0, "bell\\x07\\x1b[2J\ndangling\nsub\n", "")
    assert tfvfs("ls", "-l", "d")[1].startswith("- 3 1970-01-02T00:00:00Z bell\\x07")
    status, listing = as_json("ls", "missing", "d")
    facts = [(e["name"], e["length"], e["is_directory"]) for e in listing["entries"]]
    assert status == 1
    assert facts == [(name, 3, False), ("dangling", None, False), ("sub", 0, True)]
    status, out, err = tfvfs("stat", "gone\x1b", f"d/{name}")
    assert status == 1 and "length     3" in out and (out + err).replace("\n", "").isprintable()
    assert as_json("stat", f"d/{name}")[1]["entries"][0]["mtime_nsec"] == 86400 * 10**9


def test_an_empty_name_stops_the_command_before_it_starts(tfvfs):
    make(".", {"f": b"f"})
    assert tfvfs("rm", "-r", "f", "")[0] == 2 and content(".") == {"f": b"f"}


def test_a_terminal_gets_a_progress_bar():
    make("src", TREE)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "tfvfs.cli", "cp", "-r", "src", "out"]
    with subprocess.Popen(command, stderr=terminal) as run:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert run.returncode == 0 and b"0/3" in shown and content("out") == TREE


def test_a_pipe_in_a_tree_is_reported_and_never_opened(tfvfs, tmp_path, new_store):
    store = new_store("memory")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/file").write_text("x")
    os.mkfifo(tmp_path / "tree/pipe")
    status, _, errors = tfvfs("cp", "-r", tmp_path / "tree", store.uri("copy"))
    assert (
        status == 1 and "pipe" in errors and store.env.get_children(store.uri("copy")) == ["file"]
    )
    assert tfvfs("mv", tmp_path / "tree", store.uri("moved"))[0] == 1
    assert sorted(os.listdir(tmp_path / "tree")) == ["file", "pipe"]


def test_copying_a_deep_tree_looks_at_each_folder_a_few_times(tfvfs, tmp_path, monkeypatch):
    (leaf := tmp_path.joinpath("source", *"d" * 200)).mkdir(parents=True)
    (leaf / "f").write_bytes(b"x")
    calls = []

    def counted(call):
        return lambda *arguments, **options: calls.append(1) or call(*arguments, **options)

    for name in ("stat", "lstat", "scandir"):
        monkeypatch.setattr(os, name, counted(getattr(os, name)))
    assert tfvfs("cp", "-r", tmp_path / "source", tmp_path / "copy")[0] == 0
    assert len(calls) < 200 * 12
    assert tmp_path.joinpath("copy", *"d" * 200, "f").read_bytes() == b"x"
