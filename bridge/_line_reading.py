"""Makes ``tf.io.gfile.GFile.readline`` raise when a read fails.

TensorFlow ignores the failure and returns what it has, and from then on nothing. A loop over the
lines of a file would end early, as if the file did.
"""

import functools
import importlib
import threading
from typing import Any

from tfvfs.status import Code


def raise_failures_of_readline(failures: dict[int, tuple[Code, str] | None]) -> None:
    file_io: Any = importlib.import_module("tensorflow.python.lib.io.file_io")
    errors: Any = importlib.import_module("tensorflow.python.framework.errors_impl")
    original = file_io.FileIO.readline

    @functools.wraps(original)
    def readline(self: Any) -> Any:
        if not (failure := vars(self).get("_tfvfs_failure")):
            failures[thread := threading.get_ident()] = None
            try:
                line = original(self)
            finally:
                failure = self._tfvfs_failure = failures.pop(thread, None)
            if not failure:
                return line
        code, message = failure
        kind = errors.exception_type_from_error_code(int(code))
        raise kind(None, None, f"{message}; open the file again")

    file_io.FileIO.readline = readline
