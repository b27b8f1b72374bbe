"""Bugs of a driver's that tfvfs notices by itself, so that they cost no byte."""

import dataclasses
import io

import pytest

import tfvfs
from tests.fakes import Flat, Markerless, Plain, serving
from tfvfs.filesystems import ALWAYS


def listing(size):
    class Misreporting(Flat):
        def list_objects(self, *arguments):
            page = super().list_objects(*arguments)
            entries = [
                tfvfs.Entry(e.name, stat=dataclasses.replace(e.stat, length=size))
                if e.name.endswith("f")
                else e
                for e in page.entries
            ]
            return tfvfs.Page(entries, page.token)

    return serving(Misreporting)


def copied(env, folder):
    env.run_plan(lambda: env.plan_copy("lab://b/d", folder / "copy"))
    return (folder / "copy/f").read_bytes()


def synced(env, folder):
    (folder / "f").touch()
    env.sync("lab://b/d", folder)
    return (folder / "f").read_bytes()


def moved(env, folder):
    env.rename_dir("lab://b/d", "lab://b/e")
    return env.read_bytes("lab://b/e/f")


def mirrored(env, folder):
    with tfvfs.local_path("lab://b/d", env=env) as path:
        return tfvfs.read_bytes(f"{path}/f")


def sampled(env, folder):
    return tfvfs.FileSet("lab://b/d", env=env)[0]


@pytest.mark.parametrize("size", [0, 3, 30])
@pytest.mark.parametrize("job", [copied, synced, moved, mirrored, sampled])
def test_a_wrong_size_in_a_listing_gives_the_right_bytes_or_an_error(job, size, tmp_path):
    env = listing(size)
    env.write_bytes("lab://b/d/f", b"content")
    try:
        found = job(env, tmp_path)
    except tfvfs.AbortedError:
        found = env.read_bytes("lab://b/d/f")
    assert found == b"content"


def test_a_write_id_that_has_outlived_its_write_is_not_taken_for_ours():
    class Overtaken(Flat):
        is_first = True

        def put(self, path, content, condition, write_id):
            signature = super().put(path, content, condition, write_id)
            if self.is_first:
                self.is_first = False
                super().put(path, io.BytesIO(b"a rival's"), ALWAYS, write_id)
                raise ConnectionResetError
            return signature

    env = serving(Overtaken, retry_budget=5)
    env.write_bytes("lab://b/f", b"ours")
    assert env.read_bytes("lab://b/f") == b"ours"


def test_a_wrapper_may_ask_twice_for_a_page_of_a_plain_listing():
    class Repeating(Plain):
        def attach(self, context):
            self.inner = context.driver("lab")

        def list_page(self, path, prefix, token):
            self.inner.list_page(path, prefix, token)
            return self.inner.list_page(path, prefix, token)

    inner, names = Plain(), [f"{number:04}" for number in range(2500)]
    for name in names:
        inner.store(name, b"", ALWAYS)
    env = serving(inner)
    env.register("outer", Repeating)
    assert env.get_children("outer://") == names


def test_a_strict_store_without_markers_can_be_written_to():
    env = serving(Markerless, strict=True)
    env.recursively_create_dir("lab://b/d/e")
    env.write_bytes("lab://b/d/e/f", b"content")
    with pytest.raises(NotADirectoryError):
        env.write_bytes("lab://b/d/e/f/g/h", b"")
    assert env.get_children("lab://b/d/e") == ["f"]
