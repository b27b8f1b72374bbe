"""What a failure looks like, and what it leaves. The suite injects those that it cannot provoke."""

import functools
import pickle
from collections.abc import Callable

from tfvfs._system import paths
from tfvfs.conformance._case import WRITES, Cases
from tfvfs.conformance._cases.writing import UNBUFFERED
from tfvfs.conformance._faults import SCHEME, Faulty
from tfvfs.conformance._trial import Trial
from tfvfs.status import Code

cases = Cases()

_OUTAGES = (Code.PERMISSION_DENIED, Code.UNAUTHENTICATED, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)


@cases.add("errors", "An error is also the built-in, names its URI, and pickles.", once=True)
def shape(t: Trial) -> None:
    t.given({"directory": None, "file": b"content"})
    for call, name, code, builtin in (
        (t.env.read_bytes, "absent", Code.NOT_FOUND, FileNotFoundError),
        (t.env.read_bytes, "directory", Code.FAILED_PRECONDITION, IsADirectoryError),
        (t.env.get_children, "file", Code.FAILED_PRECONDITION, NotADirectoryError),
    ):
        if name == "directory" and not t.keeps_empty_directories:
            continue
        with t.raises(code) as caught:
            call(t.uri(name))
        error = caught.error
        t.require(isinstance(error, builtin), f"a {builtin.__name__}", type(error))
        t.require(error.errno is not None, "an errno", error.errno)
        t.require(str(error.filename).endswith(f"/{name}"), "the URI as filename", error.filename)
        t.require(error.filename in error.message, "the URI in the message", error.message)
        copy = pickle.loads(pickle.dumps(error))
        t.expect((copy.code, copy.message), (code, error.message), "after pickling")


@cases.add("errors", "An unknown scheme is UNIMPLEMENTED.", once=True)
def unknown_scheme(t: Trial) -> None:
    with t.raises(Code.UNIMPLEMENTED):
        t.env.stat("tfvfs-no-such-scheme://file")


@cases.add("errors", 'A refusal or an outage is never turned into "missing" or "empty".')
def outage_is_not_absence(t: Trial) -> None:
    for code in _OUTAGES:
        faulty = Faulty(t, code, lambda method, path: True)
        env = faulty.env
        looks: list[Callable[[str], object]] = [env.path_exists, env.stat, env.is_directory]
        for look in (*looks, env.get_file_size, env.get_children, env.read_bytes):
            with t.raises(code):
                look(faulty.uri("file"))
        with t.raises(code):
            env.get_matching_paths(f"{SCHEME}://any/*")


@cases.add("errors", "An outage during a read is never turned into the end of the file.", once=True)
def outage_is_not_the_end(t: Trial) -> None:
    t.given({"file": t.random.randbytes(400_000)})
    down = False
    faulty = Faulty(t, Code.UNAVAILABLE, lambda method, path: down)
    with faulty.env.new_random_access_file(faulty.uri("file")) as file:
        down = True
        with t.raises(Code.UNAVAILABLE):
            file.read_into(399_000, bytearray(2000))


@cases.add("create_dir", "create_dir is PERMISSION_DENIED where it may not write.", WRITES)
def not_writable(t: Trial) -> None:
    faulty = Faulty(t, Code.PERMISSION_DENIED, lambda method, path: method == "make_dir")
    with t.raises(Code.PERMISSION_DENIED):
        faulty.env.create_dir(faulty.uri("d"))


@cases.add(
    "write", "close reports what failed, and the old content stays.", WRITES, "atomic_writes"
)
def store_is_full(t: Trial) -> None:
    t.given({"file": b"old"})
    faulty = Faulty(t, Code.RESOURCE_EXHAUSTED, lambda method, path: method == "commit")
    with t.raises(Code.RESOURCE_EXHAUSTED), faulty.env.open(faulty.uri("file"), "wb") as file:
        file.write(t.random.randbytes(UNBUFFERED))
    t.expect_tree({"file": b"old"})


def _among(methods: tuple[str, ...], method: str, path: str) -> bool:
    return method in methods


@cases.add("rename_file", "A rename that fails loses no byte.", WRITES, once=True)
def failure_loses_nothing(t: Trial) -> None:
    t.given({"source": b"content"})
    for methods in (("move", "copy", "commit"), ("move", "delete")):
        faulty = Faulty(t, Code.PERMISSION_DENIED, functools.partial(_among, methods))
        with t.raises(Code.PERMISSION_DENIED):
            faulty.env.rename_file(faulty.uri("source"), faulty.uri("target"))
        t.expect(t.env.read_bytes(t.uri("source")), b"content")


@cases.add(
    "delete_recursively",
    "delete_recursively goes on past a failure, then raises it with the counts of what is left.",
    WRITES,
    once=True,
)
def goes_on_past_a_failure(t: Trial) -> None:
    t.given({"d/a": b"1", "d/m/locked": b"2", "d/m/z": b"3", "d/z/file": b"4"})
    faulty = Faulty(
        t,
        Code.PERMISSION_DENIED,
        lambda method, path: method == "delete" and path.endswith("/locked"),
    )
    with t.raises(Code.PERMISSION_DENIED) as caught:
        faulty.env.delete_recursively(faulty.uri("d"))
    left = (caught.error.undeleted_files, caught.error.undeleted_dirs)
    t.expect(left, (1, 2), "undeleted files and directories")
    t.expect_tree({"d/m/locked": b"2"})


@cases.add(
    "delete_recursively",
    "delete_recursively on the root or a whole bucket is FAILED_PRECONDITION.",
    WRITES,
    once=True,
)
def refuses_the_root(t: Trial) -> None:
    driver, root = t.driver("")
    while not driver.is_root(root) and paths.parent(root) != root:
        root = paths.parent(root)
    # No call gets through to the store but the look at the root, so nothing can be deleted.
    faulty = Faulty(t, Code.INTERNAL, lambda method, path: method not in ("stat", "access"))
    # Credentials that are good for the suite's folder need not reach the root.
    with t.raises(Code.FAILED_PRECONDITION, Code.PERMISSION_DENIED):
        faulty.env.delete_recursively(f"{SCHEME}://{'/' if t.scheme == 'file' else root}")
