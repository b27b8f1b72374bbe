"""The conformance suite on each real server. It takes too long for CI: run scripts/test-stores."""

import os
import signal

import pytest

import tfvfs
from tfvfs import conformance

ONE_SLASH = {"object_store/doubled_slash": "it reads // as /"}

# docs/stores.md tells users of each.
QUIRKS = {
    "garage": {},
    "seaweedfs": {
        **ONE_SLASH,
        "names/quotes": "it reads a backslash as a slash",
        "sequences/2": "a directory has the ETag of an empty file that was there before it",
    },
    "rclone": {
        **ONE_SLASH,
        "names/unicode": "it normalizes names",
    },
    "webdav": {},
    "smb": {
        **dict.fromkeys(
            [
                *("get_matching_paths/wildcards", "names/spaces", "names/url_characters"),
                *("names/wildcards", "names/quotes", "names/hidden", "names/prefixes"),
                *("names/directories", "names/deleting", "names/copying_and_renaming"),
            ],
            "SMB has no such names",
        ),
        "names/case": "it ignores case",
    },
}

# These fail only at times.
SKIPPED = {
    "smb": ["races/*_a_file*"],  # Readers that never pause keep a file from being replaced.
    "rclone": [
        *("freshness/readers_race_a_writer", "races/*_a_file*", "races/plain_writers"),  # In place.
    ],
}


def test_the_store_keeps_the_contract_but_for_its_known_quirks(real, kind):
    store = real(kind)
    choices = {"expect_failure": QUIRKS[kind], "skip": SKIPPED.get(kind, ())}
    report = conformance.run(store.new_folder(), env=store.env(retry_budget=3), **choices)
    print(f"\n{kind}: {report!r}")
    assert report.passed, str(report)


def test_a_silent_smb_server_meets_the_timeout(real):
    store = real("smb")
    env, uri = store.env(timeout=2, retry_budget=0), store.new_folder()
    env.write_bytes(uri, b"data")
    os.killpg(store.process, signal.SIGSTOP)
    try:
        with pytest.raises((tfvfs.UnavailableError, tfvfs.DeadlineExceededError)):
            env.read_bytes(uri)
    finally:
        os.killpg(store.process, signal.SIGCONT)
    assert env.read_bytes(uri) == b"data"


def test_an_smb_login_that_is_never_answered_meets_the_timeout(real, monkeypatch):
    from smbprotocol.session import Session

    def connect(session, original=Session.connect):
        os.killpg(store.process, signal.SIGSTOP)
        original(session)

    uri = (store := real("smb")).new_folder()
    monkeypatch.setattr(Session, "connect", connect)
    try:
        with pytest.raises(tfvfs.UnavailableError):
            store.env(timeout=1, retry_budget=0).stat(uri)
    finally:
        os.killpg(store.process, signal.SIGCONT)


def test_nothing_is_deleted_through_a_link_that_samba_hides(real):
    store = real("smb")
    env, root = store.env(), store.new_folder()
    here = store.folder / root.rpartition("/")[2]
    for folder in ("kept/deep", "tree/real"):
        (here / folder).mkdir(parents=True)
        (here / folder / "f").write_text("kept")
    (here / "tree/far").symlink_to("../kept/deep")
    (here / "tree/near").symlink_to("real")
    for name in ("tree/near", "tree/far", "tree"):
        with pytest.raises(tfvfs.FailedPreconditionError, match="link"):
            env.delete_recursively(f"{root}/{name}")
    assert (here / "kept/deep/f").exists() and (here / "tree/real/f").exists()


def test_a_private_file_stays_private_on_samba(real, tmp_path):
    store = real("smb")
    env, uri = store.env(), store.new_folder()
    (tmp_path / "key").touch(0o600)
    env.copy_file(tmp_path / "key", uri)
    env.write_bytes(uri, b"new")
    env.copy_file(uri, tmp_path / "back")
    assert (store.folder / uri.rpartition("/")[2]).stat().st_mode & 0o007 == 0
    assert (tmp_path / "back").stat().st_mode & 0o077 == 0
