"""What users of other tools for S3 expect of the command."""

import os
import subprocess
import sys

import pytest

import tfvfs as package
from tests.cli.test_files import content, here, make  # noqa: F401

TREE = {"a.pt": b"1", "b.tmp": b"2", "sub/c.pt": b"3", "sub/old/d.pt": b"4", "logs/e": b"5"}
CHOSEN = {"a.pt": b"1", "sub/c.pt": b"3"}
FILTERS = ["--include", "*.pt", "--exclude", "old/"]


def test_include_and_exclude(tfvfs):
    make("from", TREE)
    assert tfvfs("cp", "-r", "from", "copy", *FILTERS)[0] == 0 and content("copy") == CHOSEN
    make("mirror", {"own.txt": b"stays", "gone.pt": b""})
    assert tfvfs("sync", "from", "mirror", "--delete", *FILTERS)[0] == 0
    assert content("mirror") == CHOSEN | {"own.txt": b"stays"}
    os.symlink("../copy", "from/link")
    assert tfvfs("rm", "-r", "from", *FILTERS)[0] == 0 and content("copy") == CHOSEN
    assert {*content("from")} == {*TREE} - {*CHOSEN}
    assert tfvfs("rm", "from", *FILTERS)[0] == tfvfs("cp", "from", "x", *FILTERS)[0] == 2


def test_rm_with_filters_keeps_a_bucket_whole(tfvfs, s3):
    s3.put("a.pt", b"")
    s3.put("b.tmp", b"")
    assert tfvfs("rm", "-r", f"s3://{s3.bucket}", "--exclude", "x", on=s3)[0] == 1
    assert tfvfs("rm", "-r", f"s3://{s3.bucket}", "--include", "*.tmp", on=s3)[0] == 0
    assert [key for key in s3.keys() if key] == ["a.pt"]


@pytest.mark.parametrize(
    ("part", "out"), [("2-4", "234"), ("8-", "89"), ("-3", "789"), ("5-99", "56789"), ("20-", "")]
)
def test_cat_of_a_range(tfvfs, part, out):
    make(".", {"f": b"0123456789"})
    assert tfvfs("cat", "--range", part, "f") == (0, out, "")
    assert {tfvfs("cat", "--range", bad, "f")[0] for bad in ("4-2", "-", "x", "1-2-3")} == {2}


def test_a_dash_is_standard_output(tfvfs):
    make(".", {"f": b"hello"})
    assert tfvfs("cp", "f", "-") == (0, "hello", "") and tfvfs("mv", "f", "-")[0] == 2
    assert os.listdir() == ["f"]


def test_human_sizes(tfvfs):
    make("d", {"f": bytes(2048)})
    assert "2.0 KiB" in tfvfs("ls", "-lh", "d")[1] and tfvfs("du", "-h", "d")[1] == "2.0 KiB\td\n"
    assert tfvfs("ls", "--help")[1].startswith("Usage") and tfvfs("cp", "-h")[1].startswith("Usage")


@pytest.mark.parametrize(
    "command", ["ls", "du", "stat", "cat", "rm", "rm -f", "rm -rf", "cp", "mv"]
)
def test_a_star_is_no_pattern(tfvfs, s3, command):
    s3.put("a.pt", b"")
    status, _, err = tfvfs(*command.split(), s3.uri("*.pt"), *"." * (command in "cp mv"), on=s3)
    assert status == 1 and "not patterns" in err and "a.pt" in s3.keys()


def test_buckets_an_endpoint_and_a_profile(tfvfs, s3):
    status, out, err = tfvfs("--endpoint-url", s3.endpoint, "ls", "s3://", "--stats")
    assert status == 0 and s3.bucket in out.split()
    assert "cache" not in err and "written" not in err
    status, _, err = tfvfs("ls", s3.root, "--profile", "nobody", "--endpoint-url", s3.endpoint)
    assert status == 1 and "nobody" in err


@pytest.mark.slow
def test_bash_completes_commands_and_uris(tfvfs, s3):
    s3.put("data/a", b"")
    program = os.path.join(os.path.dirname(sys.executable), "tfvfs")

    def completed(line):
        words = line.replace(":", " : ").replace("=", " = ").split()
        call = f"COMP_LINE='{line}' COMP_POINT={len(line)} COMP_CWORD={len(words) - 1}"
        script = f"COMP_WORDS=({' '.join(words)}); {call} _tfvfs {program}; echo ${{COMPREPLY[@]}}"
        command = ["bash", "-c", tfvfs("completion", "bash")[1] + script]
        return subprocess.check_output(command, env=s3.environ, text=True).split()

    assert completed("tfvfs mk") == ["mkdir"]
    assert completed(f"tfvfs ls {s3.uri('da')}") == [s3.uri("data/").removeprefix("s3:")]
    s3.put("epoch=10", b"")
    assert completed(f"tfvfs ls {s3.uri('epoch=')}") == ["10"]
    assert "compdef" in tfvfs("completion", "zsh")[1]


def test_the_version(tfvfs):
    assert tfvfs("--version")[1] == f"tfvfs {package.__version__}\n"


def test_what_a_command_cannot_do_is_not_done_otherwise(tfvfs, s3):
    make("from", TREE)
    assert tfvfs("sync", "from", "-")[0] == 2 and not os.path.exists("-")
    assert tfvfs("ls", "-R", "s3://", on=s3)[0] == 2


@pytest.mark.parametrize("top", [".", "from/sub/..", "data://", "data://sub/.."])
def test_rm_with_exclude_refuses_what_plain_rm_refuses(tfvfs, top, monkeypatch, tmp_path):
    make("from", TREE)
    (tmp_path / "config.toml").write_text(f'[mounts.data]\nuri = "{os.path.abspath("from")}"\n')
    monkeypatch.setenv("TFVFS_CONFIG", str(tmp_path / "config.toml"))
    assert tfvfs("rm", "-r", top)[0] == tfvfs("rm", "-r", top, "--exclude", "x")[0] == 1
    assert content("from") == TREE
    assert tfvfs("rm", "-r", top, "--include", "*.tmp")[0] == 0
    assert {*content("from")} == {*TREE} - {"b.tmp"}


def test_cat_says_what_it_cannot_do(tfvfs, monkeypatch):
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        status, _, error = tfvfs("cat", "--range", "0-2", f"/dev/fd/{reading}")
    assert status == 1 and "no ranges" in error
    assert tfvfs("cat", "--range", "0-" + "9" * 5000, "f")[0] == 2
    monkeypatch.setattr(sys, "stdout", None)
    status, _, error = tfvfs("cat", __file__)
    assert status == 1 and "standard output is closed" in error


@pytest.mark.parametrize("flag", ["--endpoint-url=", "-oendpoint_url=", "-os3.endpoint_url="])
def test_what_is_typed_lies_over_a_buckets_table(tfvfs, s3, flag, monkeypatch, tmp_path):
    s3.put("f", b"typed")
    table = f'[options."s3://{s3.bucket}"]\nendpoint_url = "http://127.0.0.1:9"\nretry_budget = 0\n'
    (tmp_path / "config.toml").write_text(table)
    monkeypatch.setenv("TFVFS_CONFIG", str(tmp_path / "config.toml"))
    assert tfvfs("cat", s3.uri("f"), flag + s3.endpoint, on=s3)[:2] == (0, "typed")


@pytest.mark.parametrize("order", [("p/.", "q/."), ("q/.", "p/.")])
def test_two_sources_never_make_a_file_and_a_folder_of_one_name(tfvfs, s3, order):
    make("p", {"x": b"file"})
    make("q", {"x/y": b"inside"})
    status, _, error = tfvfs("cp", "-r", *order, s3.uri("out/"), on=s3)
    assert status == 1 and "both a file and a directory" in error
