"""Credentials and roles, on MinIO, which checks them."""

import json
import logging
import traceback

import pytest

import tfvfs
from tests.requirements import ROOT
from tests.servers import SECRET_KEY


@pytest.fixture
def store(new_store):
    store = new_store("minio", proxied=True)
    for path in (ROOT / "examples/data/run").iterdir():
        store.put(f"team/run/{path.name}", path.read_bytes())
    return store


def role(store, *statements, **options):
    """An Env whose credentials allow only these (actions, resource, condition)."""
    allowed = [
        {"Effect": "Allow", "Action": actions, "Resource": [f"arn:aws:s3:::{store.bucket}{keys}"]}
        | ({"Condition": condition} if condition else {})
        for actions, keys, condition in statements
    ]
    granted = store.server.new_client("sts").assume_role(
        RoleArn="arn:aws:iam::000000000000:role/test",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": allowed}),
    )["Credentials"]
    return store.new_env(
        access_key_id=granted["AccessKeyId"],
        secret_access_key=granted["SecretAccessKey"],
        session_token=granted["SessionToken"],
        **options,
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"access_key_id": "nobody", "secret_access_key": "wrong"}, tfvfs.UnauthenticatedError),
        ({"access_key_id": "tfvfs-test", "secret_access_key": "wrong"}, tfvfs.UnauthenticatedError),
        ({}, tfvfs.UnauthenticatedError),
        ({"anonymous": True}, tfvfs.PermissionDeniedError),
    ],
)
def test_wrong_credentials_or_none_never_say_nothing_is_there(store, monkeypatch, options, error):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    env = store.new_env(**options)
    for name in ("team/run", "missing"):
        for call in (
            env.path_exists,
            env.get_matching_paths,
            lambda uri: env.get_matching_paths(uri + "/*"),
            lambda uri: tfvfs.latest_checkpoint(uri, env=env),
            lambda uri: env.write_bytes(uri + "/new", b""),
        ):
            with pytest.raises(error):
                call(store.uri(name))


@pytest.mark.parametrize("strict", [False, True])
def test_a_role_that_may_list_one_prefix_works_there(store, strict):
    env = role(
        store,
        (["s3:ListBucket"], "", {"StringLike": {"s3:prefix": ["root/team/*"]}}),
        (["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], "/root/team/*", None),
        strict=strict,
    )
    assert env.is_directory(store.uri("team")) and not env.path_exists(store.uri("team/missing"))
    env.recursively_create_dir(store.uri("team/a/b"))
    env.write_bytes(store.uri("team/a/b/f"), b"x")
    env.rename_file(store.uri("team/a/b/f"), store.uri("team/a/g"))
    assert env.get_matching_paths(store.uri("team/*/g")) == [store.uri("team/a/g")]
    env.delete_recursively(store.uri("team/a"))
    assert env.get_children(store.uri("team")) == ["run"]
    assert tfvfs.latest_checkpoint(store.uri("team/run"), env=env).endswith("ckpt-7")
    assert tfvfs.latest_checkpoint(store.uri("team/fresh"), env=env) is None
    with pytest.raises(tfvfs.PermissionDeniedError):
        env.path_exists(store.uri("other/f"))


def test_a_403_for_a_missing_key_is_missing_only_if_a_listing_shows_that(store):
    """AWS answers so to a role whose listing is limited by a condition."""
    store.proxy.inject(r"^(HEAD|GET) [^?]*$", times=99, status=403, code="AccessDenied")
    assert not store.env.path_exists(store.uri("team/missing"))
    with pytest.raises(tfvfs.NotFoundError):
        store.env.read_bytes(store.uri("team/missing"))
    assert tfvfs.latest_checkpoint(store.uri("team/fresh"), env=store.env) is None
    for call in (store.env.path_exists, store.env.read_bytes):
        with pytest.raises(tfvfs.PermissionDeniedError):
            call(store.uri("team/run/checkpoint"))


def test_with_get_object_alone_reads_work_and_a_missing_key_is_denied(store):
    env = role(store, (["s3:GetObject"], "/*", None))
    for uri in ("team/run", "team/run/ckpt-7"):
        assert tfvfs.load_checkpoint(store.uri(uri), env=env)["dense/kernel"].shape == (64, 48)
    assert env.path_exists(store.uri("team/run/checkpoint"))
    for call in (env.read_bytes, env.path_exists, lambda u: tfvfs.latest_checkpoint(u, env=env)):
        with pytest.raises(tfvfs.PermissionDeniedError):
            call(store.uri("missing"))


def test_a_role_that_may_not_list_is_told_that_a_file_is_no_directory(store):
    env = role(store, (["s3:GetObject"], "/*", None))
    with pytest.raises(NotADirectoryError, match="is a file, not a directory"):
        env.rename_dir(store.uri("team/run/checkpoint"), store.uri("team/moved"))


def test_with_put_object_alone_writes_work_and_a_lost_reply_is_not_called_a_lost_race(store):
    env = role(store, (["s3:PutObject"], "/*", None))
    env.write_bytes(store.uri("f"), b"data")
    assert store.get("f") == b"data"
    store.proxy.inject("PUT", lose_reply=True)
    with pytest.raises(tfvfs.UnknownError, match="reply was lost"), env.open(store.uri("g"), "x"):
        pass


def test_a_bulk_delete_goes_on_past_keys_that_are_denied(store):
    for name in ("d/free", "d/kept/a", "d/kept/b", "d/zlast"):
        store.put(name, b"")
    env = role(
        store,
        (["s3:ListBucket"], "", None),
        (["s3:GetObject"], "/*", None),
        (["s3:DeleteObject"], "/root/d/free", None),
        (["s3:DeleteObject"], "/root/d/zlast", None),
    )
    with pytest.raises(tfvfs.PermissionDeniedError) as caught:
        env.delete_recursively(store.uri("d"))
    assert (caught.value.undeleted_files, caught.value.undeleted_dirs) == (2, 2)
    assert [key for key in store.keys() if key[0] == "d"] == ["d/kept/a", "d/kept/b"]


def test_secrets_stay_out_of_messages_logs_and_repr(store, caplog):
    caplog.set_level(logging.DEBUG, "tfvfs")
    secrets = {"secret_access_key": "wrong-secret-key", "session_token": "wrong-session-token"}
    env = store.new_env(access_key_id="tfvfs-test", **secrets)
    shown = [repr(env), repr(env.get_configuration("s3")), repr(env.stats())]
    shown.append(repr(env._registry.find("s3").factory()(**secrets)))
    with pytest.raises(PermissionError) as caught:
        env.read_bytes(store.uri("f"))
    shown += traceback.format_exception(caught.value)
    env.set_configuration("s3", "endpoint_url", "http://user:url-password@127.0.0.1:9")
    env.set_configuration("s3", "retry_budget", 0)
    with pytest.raises(tfvfs.StatusError) as caught:
        env.read_bytes(store.uri("f"))
    shown += [repr(caught.value), repr(env.get_configuration("s3")), caplog.text]
    for secret in (*secrets.values(), SECRET_KEY, "url-password"):
        assert secret not in "".join(shown)
