"""Other people's models, run from S3, against TensorFlow's answers."""

import json

import numpy as np
import pytest

import tfvfs
from tests.requirements import CORPUS, corpus_cases
from tfvfs import runtime


def _expected(name):
    path = CORPUS / name / "expected.json"
    return json.loads(path.read_text()) if path.exists() else {"runs": [None]}


def _upload(store, folder):
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix not in (".npy", ".json"):
            store.put(path.relative_to(folder).as_posix(), path.read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in corpus_cases() if _expected(name).get("runs")])
def test_a_model_on_s3_gives_tensorflows_answers(name, corpus, new_store):
    store, folder, expected = new_store("moto"), corpus / name, _expected(name)
    _upload(store, folder)
    for run in expected["runs"]:
        session = runtime.load(store.uri(expected["path"]), env=store.env)
        feeds = {key: np.load(folder / file) for key, file in run["feeds"].items()}
        if run["signature"]:
            results = session.call(run["signature"], feeds)
        else:
            results = dict(
                zip(run["fetches"], session.run(list(run["fetches"]), feeds), strict=True)
            )
        for key, file in run["fetches"].items():
            wanted, got = np.load(folder / file), results[key]
            assert got.shape == wanted.shape
            if wanted.dtype.kind == "S":
                assert got.dtype == object
                assert got.tolist() == wanted.tolist()
            else:
                assert got.dtype == wanted.dtype
                if wanted.dtype.kind == "f":
                    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
                else:
                    np.testing.assert_array_equal(got, wanted)


def test_a_model_with_assets_loads_and_names_the_ops_that_it_lacks(corpus):
    session = runtime.load(corpus / "sm_estimator_assets" / "1584391735")
    with pytest.raises(tfvfs.UnimplementedError, match=r"no kernel: BoostedTreesBucketize;"):
        session.call("serving_default", {"inputs": [b""]})


def test_a_model_without_its_variables_is_refused(corpus):
    with pytest.raises(tfvfs.NotFoundError, match="variables/"):
        runtime.load(corpus / "sm_tfnet_example1" / "example1")


def test_a_checkpoints_prefix_stands_for_its_meta_file(corpus):
    prefix = corpus / "meta_cifar" / "model.ckpt"
    session, stored = runtime.load(prefix), tfvfs.load_checkpoint(prefix)
    assert 0 < len(session.trainable_variables) < len(session.variables) == len(stored)
    for name, variable in session.variables.items():
        np.testing.assert_array_equal(variable, stored[name])
