"""A copy, a move, a sync or a replacement is never open to more readers than the original."""

import errno
import itertools
import os
import struct

import pytest

import tfvfs
from tests.filesystems.test_local import temporary_files  # noqa: F401
from tfvfs.filesystems import Access
from tfvfs.filesystems._drivers.access import narrowed

ACL, NOBODY = "system.posix_acl_access", 0xFFFFFFFF
# The owner and the user 54321 may read and write, and nobody else.
ENTRIES = [(1, 6, NOBODY), (2, 6, 54321), (4, 0, NOBODY), (0x10, 6, NOBODY), (0x20, 0, NOBODY)]
LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def make(path, mode, data=b"secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    return path


def mode(path):
    return os.stat(path).st_mode & 0o777


def give_acl(path, name=ACL):
    try:
        os.setxattr(path, name, LIST)
    except (OSError, AttributeError):
        pytest.skip("this filesystem has no ACLs")


@pytest.fixture
def other_device(monkeypatch):
    def replace(source, target, real=os.replace):
        if "source" in os.fspath(source).split("/"):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)


@pytest.mark.usefixtures("temporary_files", "other_device")
@pytest.mark.parametrize("call", ["copy_file", "rename_file"])
@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (0o600, None, 0o600),
        (0o640, None, 0o640),
        (0o755, None, 0o755),
        (0o444, None, 0o644),
        (0o600, 0o644, 0o600),
        (0o644, 0o600, 0o600),
        (0o644, 0o664, 0o664),
    ],
)
def test_a_file_is_no_more_readable_than_its_source_or_what_it_replaces(
    tmp_path, call, source, old, new
):
    if old:
        make(tmp_path / "target", old)
    getattr(tfvfs.Env(), call)(make(tmp_path / "source/f", source), tmp_path / "target")
    assert mode(tmp_path / "target") == new


@pytest.mark.usefixtures("other_device")
@pytest.mark.parametrize("how", ["sync", "rename_dir", "run_plan"])
def test_a_tree_keeps_its_private_files_and_folders(tmp_path, how):
    env, source, target = tfvfs.Env(), tmp_path / "source", tmp_path / "target"
    modes = {"open": 0o644, "key": 0o600, "closed/deep/f": 0o644}
    for name, bits in modes.items():
        make(source / name, bits)
    (source / "closed").chmod(0o700)
    source.chmod(0o750)
    if how == "run_plan":
        env.run_plan(lambda: env.plan_copy(source, target))
    else:
        getattr(env, how)(source, target)
    expected = {**modes, "closed": 0o700, "closed/deep": 0o755, "": 0o750}
    assert {name: mode(target / name) for name in expected} == expected


def test_no_file_of_a_model_is_more_readable_at_any_moment_of_its_replacement(
    tmp_path, monkeypatch
):
    names, seen = ("config.json", "model.safetensors"), set()
    for name in names:
        make(tmp_path / "model" / name, 0o600, b"old")

    def replace(source, target, real=os.replace):
        if os.path.basename(target) in names:
            seen.add(mode(source))
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with tfvfs.local_path(f"{tmp_path}/model/", "w") as path:
        for name in names:
            make(tmp_path / path / name, 0o644, b"new")
    assert seen == {0o600} == {mode(tmp_path / "model" / name) for name in names}


@pytest.mark.usefixtures("temporary_files")
def test_an_acl_is_kept_and_its_mask_never_goes_to_the_group(tmp_path):
    give_acl(shared := make(tmp_path / "shared", 0o600))
    env = tfvfs.Env()
    env.write_bytes(shared, b"new")
    env.copy_file(shared, tmp_path / "copy")
    env.copy_file(shared, plain := make(tmp_path / "plain", 0o664))
    assert os.getxattr(shared, ACL) == os.getxattr(tmp_path / "copy", ACL) == LIST
    assert mode(plain) == 0o600


def test_a_replacement_takes_no_acl_from_its_folder(tmp_path):
    old = make(tmp_path / "f", 0o640)
    give_acl(tmp_path, "system.posix_acl_default")
    tfvfs.write_bytes(old, b"new")
    assert (mode(old), ACL in os.listxattr(old)) == (0o640, False)


def test_whoever_reads_a_narrowed_file_could_read_the_original():
    def reads(access, groups):
        return access.mode & (0o040 if access.group in groups else 0o004)

    bits = [0o600 | group << 3 | others for group in (0, 4, 6) for others in (0, 4, 6)]
    for own, limit, group in itertools.product(bits, bits, (1, 2)):
        original = Access(limit, group=1)
        copy = Access(narrowed(Access(own, group=group), original), group=group)
        for groups in ({1}, {2}, {1, 2}, set()):
            assert reads(original, groups) or not reads(copy, groups)
        assert copy.mode == own or not original.is_public
