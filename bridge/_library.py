"""Loading the C library, and the one structure that it shares with Python."""

import contextlib
import ctypes
import gc
import glob
import os
import threading
import time
from collections.abc import Callable

from tfvfs._system import process
from tfvfs.status import FailedPreconditionError, UnimplementedError

PATH = os.path.join(os.path.dirname(__file__), "_tfvfs.plugin.so")

_YOUNG_COLLECTIONS = 30  # For each full one, which takes long in a process with TensorFlow.


class Call(ctypes.Structure):
    """One operation, as ``plugin.c`` lays it out."""

    _fields_ = (
        ("operation", ctypes.c_char_p),
        ("path", ctypes.c_char_p),
        ("target", ctypes.c_char_p),
        ("handle", ctypes.c_int64),
        ("buffer", ctypes.c_void_p),
        ("offset", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("results", ctypes.c_int64 * 3),
        ("reply", ctypes.c_void_p),
        ("reply_size", ctypes.c_uint64),
        ("code", ctypes.c_int),
    )


_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_from_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE = 0x200


def buffer_of(call: Call) -> memoryview:
    """TensorFlow's own memory. It is valid only until the call returns."""
    if not call.size:
        return memoryview(bytearray())
    view: memoryview = _from_memory(call.buffer, call.size, _WRITABLE)
    return view


def require_built() -> None:
    if not os.path.exists(PATH):
        raise UnimplementedError(
            "the bridge's C library is missing, because there was no C compiler when tfvfs was "
            "installed; install one (gcc or clang), then reinstall tfvfs with "
            "pip install --force-reinstall --no-deps --no-cache-dir"
        )


class Library:
    def __init__(self, tensorflow_folder: str, dispatch: Callable[[int], None]) -> None:
        self._c = ctypes.CDLL(PATH)
        self._c.tfvfs_reply.argtypes = (ctypes.POINTER(Call), ctypes.c_char_p, ctypes.c_uint64)
        self._c.tfvfs_reply.restype = ctypes.c_bool
        self._callback = _Callback(dispatch)
        main_thread = ctypes.c_size_t(threading.main_thread().ident or 0)
        names = ("PyGILState_Ensure", "PyGILState_Release", "PyGC_Disable", "PyGC_Enable")
        python = (ctypes.c_void_p * 4)(
            *(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p) for name in names)
        )
        self._c.tfvfs_connect(_set_status(tensorflow_folder), self._callback, main_thread, python)
        self._with_gil = ctypes.PyDLL(PATH)
        self._with_gil.tfvfs_collector_is_paused.restype = ctypes.c_bool
        self._collecting = False
        process.after_fork(self, Library._after_fork)

    def _after_fork(self) -> None:
        self._with_gil.tfvfs_resume_collector()
        self._collecting = False

    def keep_collecting(self) -> None:
        """The reads of an input pipeline can overlap for hours, and so keep the collector off.
        A thread that nobody waits for then does its work."""
        if not self._collecting:
            self._collecting = True
            with contextlib.suppress(RuntimeError):  # Python refuses new threads at exit.
                threading.Thread(target=self._collect, name="tfvfs-gc", daemon=True).start()

    def _collect(self) -> None:
        while threading.main_thread().is_alive():
            counts, limits = gc.get_count(), gc.get_threshold()
            if self._with_gil.tfvfs_collector_is_paused() and counts[0] > limits[0] > 0:
                gc.collect(2 if counts[2] > _YOUNG_COLLECTIONS else 1)
            time.sleep(1)

    def offer(self, scheme: str) -> None:
        self._scheme = scheme.encode()
        self._c.tfvfs_offer(self._scheme)

    def reply(self, call: Call, data: bytes) -> None:
        if not self._c.tfvfs_reply(call, data, len(data)):
            raise MemoryError

    def shut(self) -> None:
        self._c.tfvfs_shut()


def _set_status(folder: str) -> object:
    for name in ("libtensorflow_framework*", "libtensorflow_cc*"):
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), name))):
            # Only the copy that is loaded already: a second one would crash the process.
            try:
                return ctypes.CDLL(path, mode=os.RTLD_NOLOAD).TF_SetStatus
            except (OSError, AttributeError):
                continue
    raise FailedPreconditionError(f"no loaded library in {folder} has TF_SetStatus")
