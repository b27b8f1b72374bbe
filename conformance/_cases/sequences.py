"""Seeded random sequences of operations by two clients, compared with the model at each step."""

from collections.abc import Callable

from tfvfs._system import escape
from tfvfs.conformance._case import CHANGES, THOROUGH, Case, Cases
from tfvfs.conformance._journal import describe
from tfvfs.conformance._model import Model, Refused
from tfvfs.conformance._trial import Mismatch, Trial
from tfvfs.plugins import Env
from tfvfs.status import Code, StatusError

cases = Cases()

_STEPS = 40
_KEEPER = "keeper"  # It keeps the folder itself, where an empty one would vanish.
_NAMES = ["a", "ab", "b"]
_LOOKS = ["read_bytes", "get_file_size", "is_directory", "path_exists", "get_children"]
_CHANGES = [
    *["write_bytes", "append", "create_dir", "rename_file"] * 2,
    *["copy_file", "recursively_create_dir", "delete_file", "delete_dir", "delete_recursively"],
]


def _path(t: Trial, model: Model) -> str:
    """Mostly one that exists or could be made, since all others are refused alike."""
    while True:
        known = t.random.choice(sorted(model.tree.keys() - {_KEEPER}))
        deeper = t.random.choices(_NAMES, k=t.random.choice([0, 0, 0, 1, 1, 1, 2]))
        path = "/".join([known, *deeper]).lstrip("/")
        # The model checks parents, which an object store in its default mode does not.
        if path and path.count("/") < 4 and (t.strict or model.has_parent(path)):
            return path


def _append(env: Env, uri: str, data: bytes) -> None:
    with env.new_appendable_file(uri) as file:
        file.append(data)


def _compare(t: Trial, on_model: Callable[[], object], on_store: Callable[[], object]) -> None:
    try:
        expected = on_model()
    except Refused as refusal:
        with t.raises(refusal.code):
            on_store()
        return
    try:
        seen = on_store()
    except StatusError as error:
        wanted = Code.OK.name if expected is None else describe(expected)
        raise Mismatch(wanted, describe(error)) from None
    t.expect(seen, expected)


def _change(t: Trial, model: Model) -> None:
    outside = t.capabilities.read_only or t.random.random() < 0.4
    env, uri = (t.other, t.outside) if outside else (t.env, t.uri)
    name = t.random.choice(_CHANGES)
    paths = [_path(t, model) for _ in range(2 if name in ("rename_file", "copy_file") else 1)]
    data = [t.random.randbytes(t.random.choice([0, 4, 4, 4, 300_000]))]
    rest = data if name in ("write_bytes", "append") else []
    on_store = (lambda *both: _append(env, *both)) if name == "append" else getattr(env, name)
    _compare(
        t, lambda: getattr(model, name)(*paths, *rest), lambda: on_store(*map(uri, paths), *rest)
    )


def _look(t: Trial, model: Model) -> None:
    if t.random.random() < 0.1:
        pattern = "/".join(t.random.choices(["*", "a*", "?b"], k=t.random.randint(1, 2)))
        found = t.env.get_matching_paths(f"{escape(t.folder)}/{pattern}")
        t.expect(found, [t.uri(path) for path in model.glob(pattern)])
        return
    name, path = t.random.choice(["read_bytes", *_LOOKS]), _path(t, model)
    _compare(t, lambda: getattr(model, name)(path), lambda: getattr(t.env, name)(t.uri(path)))


def _sequence(t: Trial) -> None:
    model = Model()
    start = {"a": None, "a/a": b"1234", "ab": b"5678"}
    if t.capabilities.no_empty_directories:
        start[_KEEPER] = b""
    t.given(start)
    model.tree.update(start)
    for _ in range(_STEPS):
        _change(t, model)
        if t.capabilities.no_empty_directories:
            model.drop_empty_directories()
        _look(t, model)
    t.expect_tree({path: data for path, data in model.tree.items() if path})


cases.extend(
    Case(
        f"sequences/{number}",
        "Any sequence of calls does what the contract says.",
        _sequence,
        (CHANGES,) if number < 3 else (CHANGES, THOROUGH),
    )
    for number in range(1, 6)
)
