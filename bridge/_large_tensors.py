"""Steers around the one known place where TensorFlow waits for our callbacks with the GIL held.

Its checkpoint reader fetches a tensor of 4 GiB or more on threads of its own, and
``CheckpointReader.get_tensor`` waits for them without letting go of the GIL. The restore op reads
the same bytes, and does let go.
"""

import importlib
import math
import os
from collections.abc import Container
from typing import Any

from tfvfs._system.paths import split_uri

THREADED_BYTES = 1 << 32


def read_large_tensors_without_the_gil(tf: Any, schemes: Container[str]) -> None:
    module: Any = importlib.import_module("tensorflow.python.training.py_checkpoint_reader")

    class CheckpointReader(module.CheckpointReader):  # type: ignore[misc]
        def __init__(self, prefix: bytes) -> None:
            super().__init__(prefix)
            self._prefix = prefix
            self._large: dict[str, Any] | None = None

        def get_tensor(self, tensor_str: str | bytes) -> Any:
            if self._large is None:
                self._large = self._find_large()
            if (dtype := self._large.get(os.fsdecode(tensor_str))) is None:
                return super().get_tensor(tensor_str)
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                names = {"tensor_names": [tensor_str], "shape_and_slices": [""]}
                return session.run(
                    tf.raw_ops.RestoreV2(prefix=self._prefix, dtypes=[dtype], **names)
                )[0]

        def _find_large(self) -> dict[str, Any]:
            if split_uri(os.fsdecode(self._prefix))[0] not in schemes:
                return {}
            shapes = self.get_variable_to_shape_map()
            return {
                name: dtype
                for name, dtype in self.get_variable_to_dtype_map().items()
                if math.prod(shapes[name]) * dtype.size >= THREADED_BYTES
            }

    module.CheckpointReader = CheckpointReader
