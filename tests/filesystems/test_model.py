"""Random sequences of operations, on each driver and on a model of the contract."""

import uuid

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import tfvfs
from tfvfs import Code
from tfvfs.conformance._model import DIRECTORY, Model, Refused


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Refused as refusal:
        return refusal.code
    except tfvfs.StatusError as error:
        return error.code


names = st.sampled_from(["a", "ab", "[1] é%20+#?"])
new_paths = st.lists(names, min_size=1, max_size=3).map("/".join)
contents = st.binary(max_size=20) | st.sampled_from([b"x" * 300_000, b"y" * 300_000])
patterns = st.lists(st.sampled_from(["*", "a", "a*", "?b", "[a-c]"]), min_size=1, max_size=3)


def machine(store, seen):
    env = store.env

    def write(opener, uri, data):
        with opener(uri) as file:
            file.append(data[:3])
            file.sync()
            file.append(data[3:])

    def create(uri, data):
        with env.open(uri, "xb") as file:
            file.write(data)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model = Model()
            self.root = store.uri(uuid.uuid4().hex)
            env.create_dir(self.root)
            self.compare("create_dir", env.create_dir, ["a"])
            self.compare("write_bytes", env.write_bytes, ["a/a"], b"first")

        def pick(self, data):
            existing = st.sampled_from(sorted(self.model.tree.keys() - {""}) or ["a"])
            return data.draw(existing | st.tuples(existing, names).map("/".join) | new_paths)

        def compare(self, name, call, paths, *rest):
            expected = outcome(getattr(self.model, name), *paths, *rest)
            assert outcome(call, *[f"{self.root}/{path}" for path in paths], *rest) == expected
            seen.add(expected if isinstance(expected, Code) else Code.OK)

        @rule(data=st.data())
        def look(self, data):
            path = self.pick(data)
            for name in "read_bytes get_file_size is_directory path_exists get_children".split():  # noqa: SIM905
                self.compare(name, getattr(env, name), [path])
            self.compare("region", lambda uri: bytes(env.new_read_only_memory_region(uri)), [path])

        @rule(data=st.data(), name=st.sampled_from(["create_dir", "recursively_create_dir"]))
        def make(self, data, name):
            self.compare(name, getattr(env, name), [self.pick(data)])

        @rule(data=st.data(), name=st.sampled_from(["file", "dir", "recursively"]))
        def delete(self, data, name):
            self.compare(f"delete_{name}", getattr(env, f"delete_{name}"), [self.pick(data)])

        @rule(data=st.data(), name=st.sampled_from(["copy_file", "rename_file"]))
        def transfer(self, data, name):
            self.compare(name, getattr(env, name), [self.pick(data), self.pick(data)])

        @rule(data=st.data(), way=st.integers(0, 3), content=contents)
        def write(self, data, way, content):
            name, call = [
                ("write_bytes", env.write_bytes),
                ("write_bytes", lambda *both: write(env.new_writable_file, *both)),
                ("append", lambda *both: write(env.new_appendable_file, *both)),
                ("create", create),
            ][way]
            self.compare(name, call, [self.pick(data)], content)

        @rule(parts=patterns)
        def glob(self, parts):
            pattern = "/".join(parts)
            expected = [f"{self.root}/{path}" for path in self.model.glob(pattern)]
            assert env.get_matching_paths(f"{self.root}/{pattern}") == expected

        def teardown(self):
            found, pending = {"": DIRECTORY}, env.get_children(self.root)
            for path in pending:
                uri = f"{self.root}/{path}"
                found[path] = DIRECTORY if env.is_directory(uri) else env.read_bytes(uri)
                if found[path] is DIRECTORY:
                    pending.extend(f"{path}/{name}" for name in env.get_children(uri))
            assert found == self.model.tree

    return Machine


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "examples"), [("local", 80), ("memory", 80), ("moto", 12), ("minio", 20)]
)
@pytest.mark.usefixtures("batch")
def test_a_driver_does_what_the_model_of_the_contract_does(new_store, kind, examples):
    seen = set()
    run_state_machine_as_test(
        machine(new_store(kind, strict=True), seen),
        settings=settings(max_examples=examples, stateful_step_count=30),
    )
    assert seen >= {Code.OK, Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.ALREADY_EXISTS}
