"""Memory for blocks, in huge pages. Fresh memory in 4 KiB pages costs ten times the copy into it.

A slot is taken again only once nothing refers to it, so a view never changes under its holder. A
slab goes back to the system with its last slot. Giving a slot back takes no lock, and runs no
Python code: a finalizer would swallow a Ctrl-C that struck in it.

This leans on CPython's reference counts. Where they fail a check, blocks get plain memory.
"""

import collections
import contextlib
import ctypes
import functools
import mmap
import sys
import weakref

from tfvfs._system import HUGE_PAGE, logger

SLOT = 128 << 10
_SLAB = 2 * HUGE_PAGE


class _Slot(ctypes.Array[ctypes.c_ubyte]):
    """Every view of a slot keeps this object alive, and it keeps the slab."""

    _type_ = ctypes.c_ubyte
    _length_ = SLOT
    __slots__ = ("__weakref__", "key")
    key: object


class _Slab(mmap.mmap):
    watchers: dict[int, "_Watcher"]


class _Place:
    __slots__ = ("key", "offset", "slab")

    def __init__(self, slab: _Slab, offset: int) -> None:
        self.slab, self.offset = weakref.ref(slab), offset
        self.key = object()  # The slot that is in this place holds it too.


class _Watcher(weakref.ref[_Slot]):
    __slots__ = ("place",)
    place: _Place


_vacant: collections.deque[_Watcher | _Place] = collections.deque()


def new_slot() -> memoryview:
    """``SLOT`` writable bytes, which hold anything."""
    if not _counts_references():
        return memoryview(bytearray(SLOT))
    slab, place = _vacancy() or _new_slab()
    slot = _Slot.from_buffer(slab, place.offset)
    slot.key = place.key
    watcher = _Watcher(slot, _vacant.append)
    watcher.place = place
    slab.watchers[place.offset] = watcher
    return memoryview(slot).cast("B")


def _is_free(place: _Place) -> bool:
    return sys.getrefcount(place.key) == 2  # The place's reference, and the argument.


@functools.cache
def _counts_references() -> bool:
    if hasattr(sys, "getrefcount") and getattr(sys, "_is_gil_enabled", lambda: True)():
        place, slot = _Place(_Slab(-1, 1), 0), _Slot()
        slot.key = place.key
        seems_free_in_use = _is_free(place)
        del slot
        if _is_free(place) and not seems_free_in_use:
            return True
    logger().info("this Python counts references differently, so blocks get no huge pages")
    return False


def _vacancy() -> tuple[_Slab, _Place] | None:
    with contextlib.suppress(IndexError):
        while True:
            found = _vacant.pop()
            place = found.place if isinstance(found, _Watcher) else found
            # The collector reports a slot in a cycle as gone while finalizers can still reach it.
            if _is_free(place) and (slab := place.slab()) is not None:
                return slab, place
    return None


def _new_slab() -> tuple[_Slab, _Place]:
    slab = _Slab(-1, _SLAB + HUGE_PAGE, access=mmap.ACCESS_COPY)
    slab.watchers = {}
    with contextlib.suppress(AttributeError, OSError):  # A system without huge pages.
        slab.madvise(mmap.MADV_HUGEPAGE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(slab)) % HUGE_PAGE
    first, *others = (_Place(slab, offset) for offset in range(start, start + _SLAB, SLOT))
    _vacant.extend(reversed(others))
    return slab, first
