"""Whatever a job's state holds comes back as it was, or is refused with its place."""

import collections
import random
import uuid

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tfvfs
from tests.requirements import need

Point = collections.namedtuple("Point", "x y")


def through(state, folder=None):
    with tfvfs.Run(folder or f"memory://{uuid.uuid4().hex}") as run:
        run.save(1, state)
    return run.load()


def described(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), [(described(k), described(v)) for k, v in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(described, value))
    return type(value), value if isinstance(value, set | frozenset) else repr(value)


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary(max_size=300)
TYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.array_dtypes()
TENSORS = arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
STATES = st.recursive(
    KEYS | st.floats() | st.complex_numbers() | TENSORS | TENSORS.map(np.transpose),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(KEYS | st.tuples(KEYS), inner)
    ),
    max_leaves=8,
)


@given(STATES)
def test_any_nest_comes_back_the_same(state):
    assert described(through(state)) == described(state)


def test_the_other_values_of_python_and_numpy():
    narrow = [
        name for name in dir(ml_dtypes) if name.startswith(("float", "bfloat", "int", "uint"))
    ]
    state = {
        "types": [np.ones((3, 1), getattr(ml_dtypes, name)) for name in narrow],
        "scalars": [np.float64(1), np.bool_(True), np.str_("a"), 1 << 200, bytearray(999)],
        "kinds": [Point(1, {2}), collections.Counter("aab"), collections.deque([1], 3), range(3)],
        "same names": [{1: np.ones(1), "1": np.zeros(1)}, {"__metadata__": np.ones(1)}],
        "lists": collections.defaultdict(list, a=[1]),
        "large": np.arange(6 << 20).reshape(2048, -1)[:, ::2].T,
    }
    assert described(through(state)) == described(state)


def test_generators_go_on_as_they_would_have():
    live = [random.Random(1), np.random.RandomState(1), np.random.default_rng(1)]
    states = [random.getstate(), np.random.get_state(), live[2].bit_generator.state]
    *loaded, again = through([*live, states])
    assert [one.random() for one in loaded] == [one.random() for one in live]
    assert loaded[2].spawn(1)[0].random() == live[2].spawn(1)[0].random()
    assert described(again) == described(states)


@pytest.mark.parametrize("bad", [object(), len, np.array([None]), np.ma.masked_all(1), Point])
def test_a_value_that_cannot_be_stored_is_refused_with_its_place(tmp_path, bad):
    with pytest.raises(tfvfs.InvalidArgumentError, match=r"state\['optimizer'\]\[0\]\['hook'\]"):
        through({"w": np.ones(1), "optimizer": [{"hook": bad}]}, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_state_that_holds_itself_is_refused():
    state = {}
    state["self"] = state
    with pytest.raises(tfvfs.InvalidArgumentError, match="holds itself"):
        through(state)


@pytest.mark.slow
def test_pytorch_gets_back_what_it_gave(tmp_path):
    (torch,) = need("torch")
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.BatchNorm1d(512))
    model.append(torch.nn.Linear(512, 512))[2].weight = model[0].weight
    saved = through(model.state_dict(), tmp_path)
    assert sum(one.stat().st_size for one in tmp_path.glob("*/*")) < 1.1 * 4 * 512 * 512
    assert saved["0.weight"] is saved["2.weight"] and saved._metadata["1"] == {"version": 2}
    model.load_state_dict(saved)

    types = {one for one in vars(torch).values() if isinstance(one, torch.dtype)}
    raw = torch.arange(96, dtype=torch.uint8).reshape(2, 48) % 2
    for dtype in (one for one in types if not str(one).startswith("torch.q")):
        tensor, bits = raw.view(dtype), torch.uint8
        whole, turned, empty = through([tensor, tensor.T, tensor[:0]])
        assert (whole.dtype, turned.shape, empty.shape) == (dtype, tensor.T.shape, tensor[:0].shape)
        assert torch.equal(whole.view(bits), raw)
        assert torch.equal(turned.T.view(bits), raw)

    dense = torch.tensor([[0.0, 1], [2, 0]])
    odd = [dense.to_sparse(), dense.to_sparse_csr(), torch.tensor([1j]).conj(), dense[1, 0]]
    odd += [torch.quantize_per_tensor(dense, 0.1, 1, torch.qint8), torch.nn.Parameter(dense)]
    odd += [torch.tensor(1.5, dtype=torch.bfloat16), torch.ones(1).expand(3), torch.tensor(1j)]
    for old, new in zip(odd, through(odd), strict=True):
        torch.testing.assert_close(new, old, rtol=0, atol=0)
        assert (type(new), new.requires_grad) == (type(old), old.requires_grad)
    last = torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert through(last).stride() == last.stride()
    others = [torch.Size([1]), torch.float16, torch.device("cpu")]
    generator, *same = through([live := torch.Generator().manual_seed(1), *others])
    assert same == others and torch.rand(1, generator=generator) == torch.rand(1, generator=live)


@pytest.mark.slow
def test_jax_gets_back_what_it_gave():
    (jax,) = need("jax")
    arrays = [jax.numpy.ones((2, 3), kind) for kind in ("bfloat16", "int4", "float32", "bool")]
    state = [
        *arrays,
        jax.numpy.asarray(1.0),
        jax.numpy.full(3, 2.0),
        jax.random.key(1),
        jax.random.PRNGKey(1),
    ]
    for old, new in zip(state, through(state), strict=True):
        assert isinstance(new, jax.Array) and jax.typeof(new) == jax.typeof(old)
        assert (new == old).all()


def test_text_with_two_surrogates_stays_two():
    text = chr(0xD83D) + chr(0xDE00)
    assert through({text: text}) == {text: text}


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
def test_a_sparse_tensor_that_is_saved_loads():
    need("torch")
    import torch

    unsorted = torch.sparse_csr_tensor(
        [0, 2, 2, 4], [2, 0, 1, 0], [1.0, 2.0, 3.0, 4.0], (3, 3), check_invariants=False
    )
    assert through(unsorted).to_dense().tolist() == [[2, 0, 1], [0, 0, 0], [4, 3, 0]]
    outside = torch.sparse_coo_tensor([[7]], [1.0], (3,), check_invariants=False)
    with pytest.raises(tfvfs.InvalidArgumentError, match=r"state\[0\]: its indices"):
        through([outside])
