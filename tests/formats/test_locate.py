"""Which checkpoint a path means."""

import numpy as np
import pytest

from tests.formats.samples import SHARD, put, save
from tfvfs.formats import latest_checkpoint, load_checkpoint
from tfvfs.plugins import Env
from tfvfs.status import (
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)


def steps(store, prefixes):
    for prefix, step in prefixes.items():
        save(store, prefix, {"step": np.int64(step)})


def state(store, folder, named):
    put(store, f"{folder}/checkpoint", f'model_checkpoint_path: "{named}"\n'.encode())


def step_at(store, name, env=None):
    return load_checkpoint(store.uri(name), env=env or store.env)["step"]


def test_a_folder_a_prefix_and_each_file_lead_to_the_checkpoint(store):
    run = "r[u]n *?#%+é"
    steps(store, {f"{run}/ckpt-7": 7, f"{run}/ckpt-8": 8})
    state(store, run, "ckpt-7")
    for end in ("", "/", "/checkpoint", "/ckpt-7", "/ckpt-7.index", "/ckpt-7" + SHARD):
        assert step_at(store, run + end) == 7
    assert step_at(store, f"{run}/ckpt-8") == 8
    assert latest_checkpoint(store.uri(run), env=store.env) == store.uri(f"{run}/ckpt-7")


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbfmodel_checkpoint_path: "c\xc3\xa9"\r\nall_model_checkpoint_paths: "old"\r\n',
        b"# caf\xe9\n\n  model_checkpoint_path : 'c\\303\\251'  # the best",
        b'# a comment\rmodel_checkpoint_path: "c\xc3\xa9"\r',
        'model_checkpoint_path: "cé"\r\n'.encode("utf-16"),
        b'model_checkpoint_path: "old"\nmodel_checkpoint_path: "c\xc3\xa9"\nnewer_field: 1',
        b'model_checkpoint_path: "/home/someone/run/c\xc3\xa9"',
        b'model_checkpoint_path: "C:\\\\runs\\\\new/x\\\\c\xc3\xa9"',
        b'model_checkpoint_path: "\\\\\\\\server\\\\share\\\\c\xc3\xa9"',
        b'model_checkpoint_path: "gs://bucket/run/c\xc3\xa9"',
        b'model_checkpoint_path: ".\\\\logs\\\\run\\\\c\xc3\xa9"',
    ],
)
def test_state_files_from_other_editors_and_machines_are_understood(local, text):
    steps(local, {"run/cé": 1, "run/old": 0})
    put(local, "run/checkpoint", text)
    assert step_at(local, "run") == 1


def test_a_relative_path_in_the_state_file_starts_at_its_folder(store):
    steps(store, {"run/c": 1, "run/best/c": 2, "other/c": 3})
    for named, step in [("./c", 1), ("best/c", 2), ("best\\\\c", 2), ("../other/c", 3)]:
        state(store, "run", named)
        assert step_at(store, "run") == step


def test_an_absolute_path_is_followed_only_if_the_folder_lacks_that_name(store):
    steps(store, {"original/c": 1})
    state(store, "copy", store.uri("original/c"))
    assert step_at(store, "copy") == 1
    steps(store, {"copy/c": 2})
    assert step_at(store, "copy") == 2


def test_a_state_file_in_a_bucket_never_leads_to_the_local_disk(s3, local):
    steps(local, {"c": 1})
    state(s3, "run", local.uri("c"))
    with pytest.raises(NotFoundError, match="not in that folder"):
        step_at(s3, "run")


def test_a_folder_without_a_state_file_gives_its_only_checkpoint(store):
    steps(store, {"run/weights": 1, "model/variables/variables": 2})
    put(store, "run/vectors.index", b"another program's")
    put(store, "run/weights.data-00000-of-00002", b"stale")
    assert [step_at(store, name) for name in ("run", "model", "model/variables")] == [1, 2, 2]


def test_several_checkpoints_without_a_state_file_are_not_guessed_at(local):
    steps(local, {"run/c-9": 9, "run/c-10": 10})
    for function in (load_checkpoint, latest_checkpoint):
        with pytest.raises(FailedPreconditionError, match="has c-9 and c-10"):
            function(local.uri("run"))


def test_a_folder_with_a_state_file_wins_over_a_prefix_of_its_name(local):
    steps(local, {"run": 1, "run/c": 2})
    state(local, "run", "c")
    assert (step_at(local, "run"), step_at(local, "run.index")) == (2, 1)


@pytest.mark.parametrize("prefix", ["checkpoint", "model.index", "model.meta", "checkpoint/c"])
def test_a_prefix_may_look_like_one_of_the_files(local, prefix):
    steps(local, {prefix: 1})
    assert step_at(local, prefix) == 1


def test_a_missing_checkpoint_is_told_what_its_folder_has(store):
    steps(store, {"run/ckpt-7": 7, "run/ckpt-8": 8})
    with pytest.raises(NotFoundError, match=r"ckpt-9; that folder has ckpt-7 and ckpt-8$"):
        step_at(store, "run/ckpt-9")
    state(store, "run", "ckpt-9")
    for function in (load_checkpoint, latest_checkpoint):
        with pytest.raises(NotFoundError, match=r"names 'ckpt-9'.*has ckpt-7 and ckpt-8$"):
            function(store.uri("run"), env=store.env)


def test_a_shard_without_its_index_says_so(local):
    with pytest.raises(NotFoundError, match=r"without .*c\.index"):
        load_checkpoint(put(local, "c" + SHARD, b"\0\1"))


def test_latest_checkpoint_is_none_where_there_is_none(store):
    put(store, "logs/notes.txt", b"")
    state(store, "emptied", "c")
    for name in ("missing", "logs", "emptied"):
        assert latest_checkpoint(store.uri(name), env=store.env) is None


def test_a_missing_bucket_is_named(s3):
    assert latest_checkpoint(s3.uri("run"), env=s3.env) is None
    with pytest.raises(NotFoundError, match="there is no bucket s3://mistyped"):
        latest_checkpoint("s3://mistyped/run", env=s3.env)
    for uri in ("s3://mistyped/run", "s3://mistyped"):
        with pytest.raises(NotFoundError, match=r"there is no bucket s3://mistyped$"):
            load_checkpoint(uri, env=s3.env)


@pytest.mark.parametrize("text", [b"", b"\0" * 40, b'model_checkpoint_path: "c-1', b"model_check"])
def test_a_damaged_state_file_is_data_loss(local, text):
    steps(local, {"run/c-1": 1})
    put(local, "run/checkpoint", text)
    with pytest.raises(DataLossError, match="run/checkpoint"):
        latest_checkpoint(local.uri("run"))


def test_a_bucket_is_never_taken_for_a_prefix(s3):
    bucket = f"s3://{s3.bucket}"
    s3.proxy.reset()
    with pytest.raises(NotFoundError):
        load_checkpoint(bucket, env=s3.env)
    assert {request.path.split("/")[1].partition("?")[0] for request in s3.proxy.requests} == {
        s3.bucket
    }


class GetOnly(Env):
    """What S3 shows a role that may get objects but not list them."""

    def new_random_access_file(self, uri):
        try:
            return super().new_random_access_file(uri)
        except (NotFoundError, FailedPreconditionError):
            raise PermissionDeniedError(f"denied: {uri}") from None

    def get_children(self, uri):
        raise PermissionDeniedError(f"denied: {uri}")


def test_a_role_that_cannot_list_loads_by_prefix_and_by_folder(local):
    steps(local, {"run/c": 1, "model/variables/variables": 1})
    state(local, "run", "/elsewhere/c")
    for name in ("run", "run/c", "run/checkpoint", "model", "model/variables"):
        assert step_at(local, name, GetOnly()) == 1
    for function in (load_checkpoint, latest_checkpoint):
        with pytest.raises(PermissionDeniedError, match="cannot tell"):
            function(local.uri("missing"), env=GetOnly())


@pytest.mark.parametrize(
    "failure",
    [PermissionDeniedError, UnauthenticatedError, UnavailableError, DeadlineExceededError],
)
def test_a_state_file_that_cannot_be_read_is_not_passed_over(local, failure):
    class Failing(Env):
        def find_file(self, uri, **options):
            if uri.endswith("/checkpoint"):
                raise failure("no")
            return super().find_file(uri, **options)

    steps(local, {"run/old": 1, "run/sub/new": 2})
    state(local, "run", "sub/new")
    for function in (load_checkpoint, latest_checkpoint):
        with pytest.raises(failure):
            function(local.uri("run"), env=Failing())
