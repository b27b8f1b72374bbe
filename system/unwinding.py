"""Tells the ``close`` of a ``with`` block that failed from one that the program means.

``TextIOWrapper``, fsspec, pandas and PyArrow wrap a file, and their ``__exit__`` closes it without
passing the exception on. That an exception is being handled proves nothing, since an ``except``
block may close a file and mean it. Only the instruction that the frame is executing tells the two
apart. That is a detail of CPython, so it is tried out before it is trusted.
"""

import functools

from tfvfs._system.logs import logger


def ending_blocks(error: BaseException | None) -> int:
    """How many ``with`` blocks are in their ``__exit__`` for ``error``, which is being handled."""
    return 0 if error is None else _instructions(error).count(_exit_instruction() or -1)


def _instructions(error: BaseException) -> list[int]:
    found, trace = [], error.__traceback__
    while trace is not None:
        found.append(trace.tb_frame.f_code.co_code[trace.tb_frame.f_lasti])
        trace = trace.tb_next
    return found


@functools.cache
def _exit_instruction() -> int | None:
    """The instruction that calls ``__exit__`` after a failure, as seen on this interpreter."""
    in_exit: list[int] = []
    in_handler: list[int] = []

    class Block:
        def __enter__(self) -> None:
            pass

        def __exit__(self, kind: object, error: BaseException, trace: object) -> None:
            in_exit.extend(_instructions(error))

    try:
        with Block():
            raise KeyError
    except KeyError as error:
        in_handler = _instructions(error)
    if len(in_exit) == 1 and in_exit != in_handler:
        return in_exit[0]
    logger().warning(
        "this Python does not show when a with block has failed, so a wrapper that closes a file "
        "after an exception publishes it; use the file's own with block"
    )
    return None
