"""What works in the small and breaks in the large: many parts, and many threads."""

import contextlib
import functools

from tfvfs.conformance._case import THOROUGH, WRITES, Cases
from tfvfs.conformance._cases.freshness import Interruption
from tfvfs.conformance._cases.racing import slowly
from tfvfs.conformance._trial import Trial

cases = Cases()

_MIB = 1 << 20
_THREADS = 8


def _parts(t: Trial, size: int) -> None:
    data = t.random.randbytes(size)
    with t.env.new_writable_file(t.uri("file")) as file:
        for start in range(0, len(data), 3 * _MIB + 7):
            file.append(data[start : start + 3 * _MIB + 7])
    with t.env.new_appendable_file(t.uri("file")) as file:
        file.append(b"end")
    t.env.copy_file(t.uri("file"), t.uri("copy"))
    t.env.delete_file(t.uri("file"))
    t.env.rename_file(t.uri("copy"), t.uri("moved"))
    t.expect_tree({"moved": data + b"end"})
    t.env.delete_file(t.uri("moved"))


_WHOLE = "A file of many parts is written, extended, copied and renamed whole."


@cases.add("scale", _WHOLE, WRITES, once=True)
def many_parts(t: Trial) -> None:
    _parts(t, 33 * _MIB + 1)


@cases.add("scale", "A file that ends at the edge of a part keeps its last part.", once=True)
def whole_parts(t: Trial) -> None:
    data = t.random.randbytes(16 * _MIB)
    t.given(files := {f"{size}-mib": data[: size * _MIB] for size in (10, 16)})
    for name, content in files.items():
        with t.env.new_random_access_file(t.uri(name)) as file:
            t.expect(file.size, len(content), "the size")
            t.expect(file.read(len(content) - 100, 100), content[-100:])


@cases.add("scale", _WHOLE, WRITES, THOROUGH, once=True)
def very_many_parts(t: Trial) -> None:
    _parts(t, 130 * _MIB + 1)


@cases.add("scale", "A large file is read whole, and at any offset.", THOROUGH, once=True)
def large_file(t: Trial) -> None:
    t.given({"file": (data := t.random.randbytes(130 * _MIB + 1))})
    with t.env.new_random_access_file(t.uri("file")) as file:
        for offset in (2**power - 5 for power in range(27, 19, -1)):
            t.expect(file.read(offset, 10), data[offset : offset + 10], f"at {offset:,}")
    t.expect(t.other.read_bytes(t.uri("file")), data)
    if not t.immutable:
        t.remove("file")


@cases.add(
    "scale",
    "Freshness 6: a write that is given up after many parts leaves the old content.",
    WRITES,
    "atomic_writes",
    once=True,
)
def many_parts_given_up(t: Trial) -> None:
    t.given({"file": b"old"})
    with contextlib.suppress(Interruption), t.env.open(t.uri("file"), "wb") as file:
        file.write(bytes(17 * _MIB))
        t.expect(t.other.read_bytes(t.uri("file")), b"old")
        raise Interruption
    t.expect_tree({"file": b"old"})


@cases.add("scale", "Many threads may share one reader.", once=True)
def threads_on_one_reader(t: Trial) -> None:
    data = t.random.randbytes(6 * _MIB)
    t.given({"file": data})

    def read(offsets: list[int]) -> None:
        for offset in offsets:
            t.expect(file.read(offset, 5000), data[offset : offset + 5000], f"at {offset}")

    plans = [t.random.sample(range(len(data) - 5000), 6) for _ in range(_THREADS)]
    with t.env.new_random_access_file(t.uri("file")) as file:
        t.together([functools.partial(slowly, t, read, offsets) for offsets in plans])
    t.expect(t.other.read_bytes(t.uri("file")), data)


@cases.add("scale", "Many threads may write, list and read at once.", WRITES, once=True)
def threads_on_one_directory(t: Trial) -> None:
    files = {f"new/dir/{number}": t.random.randbytes(1000) for number in range(_THREADS)}

    def work(name: str) -> None:
        t.env.recursively_create_dir(t.uri("new/dir"))
        t.env.write_bytes(t.uri(name), files[name])
        children = t.env.get_children(t.uri("new/dir"))
        t.require(name.rpartition("/")[2] in children, f"a listing with {name}", children)
        t.expect(t.env.read_bytes(t.uri(name)), files[name])

    t.together([functools.partial(work, name) for name in files])
    t.expect_tree(files)
