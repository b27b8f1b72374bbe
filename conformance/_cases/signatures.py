"""Signatures that miss some changes. The cache would go on serving the old bytes."""

from tfvfs.conformance._case import CHANGES, THOROUGH, Cases
from tfvfs.conformance._cases.racing import rounds
from tfvfs.conformance._trial import Trial

cases = Cases()

_RULE = "Freshness 5: a signature is never that of another content, or else is None."
_MIB = 1 << 20


class _History:
    """The signatures that "file" has had. Each version is expected to differ from all before."""

    def __init__(self, t: Trial) -> None:
        self._t = t
        self._seen: set[str | None] = set()

    def changed(self, how: str) -> None:
        signature = self._t.env.stat(self._t.uri("file")).signature
        new = signature is None or signature not in self._seen
        self._t.require(new, f"a new signature, or None, after {how}", signature)
        self._seen.add(signature)


def _flips(t: Trial, size: int, offsets: list[int]) -> tuple[_History, bytearray]:
    history, data = _History(t), bytearray(t.random.randbytes(size))
    t.put("file", bytes(data))
    history.changed("the first write")
    for offset in offsets:
        data[offset] ^= 1
        t.put("file", bytes(data))
        history.changed(f"a change of byte {offset % size:,} alone")
    return history, data


@cases.add("signatures", _RULE, CHANGES, once=True)
def one_byte_anywhere(t: Trial) -> None:
    size = 3 * _MIB
    _flips(t, size, [0, -1, size // 2, *t.random.sample(range(1, size - 1), 3), _MIB + 70_001])


@cases.add("signatures", _RULE, CHANGES, THOROUGH, once=True)
def one_byte_of_a_large_file(t: Trial) -> None:
    _flips(t, 70 * _MIB, [-1, 37 * _MIB + 70_001, 9 * _MIB + 70_001])
    t.remove("file")


@cases.add("signatures", _RULE, CHANGES, once=True)
def same_bytes_in_another_order(t: Trial) -> None:
    history = _History(t)
    a, b = t.random.randbytes(_MIB), t.random.randbytes(_MIB)
    # A sum of words or of blocks, and Adler's two sums, each give some of these the same value.
    small = (b"\1\0\0\1", b"\0\1\1\0", b"aaaabbbb", b"bbbbaaaa", b"AAAAbbbb", b"AAAAbbbb\0")
    for version in (a + b, b + a, *small):
        t.put("file", version)
        history.changed("a write of other bytes")


@cases.add("signatures", _RULE, CHANGES, once=True)
def quick_succession(t: Trial) -> None:
    """A clock that ticks too slowly, or a counter that wraps, repeats itself here."""
    history = _History(t)
    for number in rounds(t, most=300):
        t.create("file", b"%08d" % number)
        history.changed("another write of the same size")


@cases.add("signatures", _RULE, CHANGES, once=True)
def every_kind_of_change(t: Trial) -> None:
    history = _History(t)
    t.given({"file": b"1", "renamed": b"2", "copied": b"3"})
    history.changed("the first write")
    t.other.rename_file(t.outside("renamed"), t.outside("file"))
    history.changed("a rename onto it")
    t.other.copy_file(t.outside("copied"), t.outside("file"))
    history.changed("a copy onto it")
    t.remove("file")
    t.put("file", b"4")
    history.changed("it was deleted and made again")
    t.other.rename_file(t.outside("file"), t.outside("away"))
    t.put("file", b"5")
    history.changed("it was moved away and made again")
    with t.other.new_appendable_file(t.outside("file")) as file:
        file.append(b"6")
    history.changed("an append")
