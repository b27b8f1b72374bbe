"""Whole architectures, exported by TensorFlow, against its answers."""

import numpy as np
import pytest

from tests.runtime.keras_models import MODELS, export
from tfvfs import runtime


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_gives_tensorflows_answers(name, tf, tmp_path):
    x, wanted = export(name, tmp_path, 64 if "Net" in name else 12)
    # The answers depend on the input by far more than the tolerance.
    assert np.median(np.abs(wanted[0] - wanted[2])) > 0.005
    got = runtime.load(tmp_path).call("serving_default", {"x": x})["y"]
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
