"""Large buffers, and how to make their first touch cheap."""

import ctypes
import functools
import io
import mmap
import sys
import types
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, cast

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE, _MADV_POPULATE_WRITE = 14, 23


def byte_view(data: "ReadableBuffer") -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def without_seek(file: IO[bytes]) -> IO[bytes]:
    """For ``zipfile``, which streams only to a file that cannot seek."""
    return cast(IO[bytes], types.SimpleNamespace(write=file.write, flush=file.flush))


def filled(size: int, fill: Callable[[memoryview], int], huge_pages: bool = True) -> bytes:
    """As many of ``size`` bytes as ``fill`` says it wrote. BytesIO hands them over uncopied."""
    buffer = io.BytesIO(bytes(size))
    try:
        with buffer.getbuffer() as view:
            if huge_pages:
                ask_for_huge_pages(view)
            count = fill(view)
    except Exception as error:
        del buffer
        _forget_locals(error)
        raise
    return buffer.getvalue()[:count]


def _forget_locals(error: BaseException | None) -> None:
    """An error's frames hold views of the buffer, for as long as anyone keeps the error."""
    import traceback

    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__


def ask_for_huge_pages(view: memoryview) -> None:
    """As NumPy does. Touching fresh memory 4 KiB at a time costs more than the copy into it."""
    if len(view) >= 2 * HUGE_PAGE:
        _advise(view, HUGE_PAGE, _MADV_HUGEPAGE)


def fault_in(view: memoryview) -> None:
    """Has the system provide fresh memory now, without the GIL. No byte changes."""
    _advise(view, mmap.PAGESIZE, _MADV_POPULATE_WRITE)


def _advise(view: memoryview, alignment: int, advice: int) -> None:
    """Only a hint: a kernel that does not know it refuses."""
    if sys.platform == "linux" and len(view) > alignment:
        address = ctypes.addressof(ctypes.c_char.from_buffer(view))
        skip = -address % alignment
        _libc().madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(len(view) - skip), advice)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
