import errno
import pickle

import pytest

import tfvfs
from tfvfs.status import Code, error_class

FAILURES = [code for code in Code if code is not Code.OK]


def test_codes_and_class_names_are_tensorflows(tf):
    assert len(Code) == 17
    for code in Code:
        assert getattr(tf.errors, code.name) == code
    for code in FAILURES:
        theirs = getattr(tf.errors, error_class(code).__name__)
        assert theirs(None, None, "").error_code == code


@pytest.mark.parametrize("code", FAILURES)
def test_an_error_pickles_whole(code):
    error = error_class(code)("the cause", filename="s3://b/k", errno=errno.EDOM)
    error.undeleted_files = 3
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is getattr(tfvfs, type(error).__name__)
    assert (copy.code, copy.error_code) == (code, int(code))
    assert (copy.message, str(copy), copy.filename) == ("the cause", "the cause", "s3://b/k")
    assert (copy.errno, copy.undeleted_files) == (errno.EDOM, 3)


@pytest.mark.parametrize(
    ("code", "builtin", "number"),
    [
        (Code.NOT_FOUND, FileNotFoundError, errno.ENOENT),
        (Code.ALREADY_EXISTS, FileExistsError, errno.EEXIST),
        (Code.PERMISSION_DENIED, PermissionError, errno.EACCES),
        (Code.UNAUTHENTICATED, PermissionError, errno.EACCES),
        (Code.DEADLINE_EXCEEDED, TimeoutError, errno.ETIMEDOUT),
        (Code.INVALID_ARGUMENT, ValueError, errno.EINVAL),
    ],
)
def test_an_error_is_also_the_builtin(code, builtin, number):
    error = error_class(code)("x")
    assert isinstance(error, builtin)
    assert error.errno == number


def test_ok_has_no_error():
    with pytest.raises(tfvfs.InvalidArgumentError):
        error_class(Code.OK)


def test_a_failure_names_the_operation_the_uri_and_the_cause(store):
    store.env.write_bytes(store.uri("file"), b"x")
    for call, uri, builtin, words in [
        (store.env.read_bytes, store.uri("missing"), FileNotFoundError, "open "),
        (store.env.read_bytes, store.root, IsADirectoryError, "is a directory"),
        (store.env.get_children, store.uri("file"), NotADirectoryError, "list "),
    ]:
        with pytest.raises(builtin) as caught:
            call(uri)
        error = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, builtin) and isinstance(error, tfvfs.StatusError)
        assert error.filename == uri
        assert uri in error.message and words in error.message.lower()


def test_a_name_puts_no_control_code_into_a_message():
    with pytest.raises(tfvfs.NotFoundError) as caught:
        tfvfs.read_bytes("memory://\x1b[2J\x9b")
    assert r"memory://\x1b[2J\x9b" in str(caught.value)
    assert caught.value.filename == "memory://\x1b[2J\x9b"
