"""The same seeded calls on s3fs and on ours, in two buckets: scripts/test-s3fs runs this.

The calls keep clear of what the manual lists as different on purpose: no name is both a file and a
folder, and no folder is empty.
"""

import pickle
import random
import shutil
from pathlib import Path

import fsspec
import pytest
import s3fs

import tfvfs

FOLDERS = ["d", "d/e", "f", "new"]
FILES = [f"{folder}/{name}" for folder in FOLDERS for name in ("a.txt", "b é+.bin", "c.json")]
CHANGES = ("pipe", "touch", "rm", "copy", "mv", "get", "put")
PATTERNS = ["d/*.txt", "d/**", "*/a.txt", "**/c.json", "f/?.txt", "none/*"]


def info(found):
    if found["type"] == "directory":
        return found["name"], "directory"
    assert found["LastModified"].year > 2000
    return [found[key] for key in ("name", "Key", "size", "Size", "ETag")]


def write(fs, path, data, mode, **options):
    with fs.open(path, mode, **options) as file:
        file.write(data)


def read(fs, path, offset):
    with fs.open(path) as file:
        file.seek(offset)
        return file.read(2), file.size, pickle.loads(pickle.dumps(file)).read()


def random_call(rng):
    """It takes a filesystem, the function that gives a path in its bucket, and a local folder."""
    a, b = rng.sample(FILES, 2)
    one, other = rng.sample(FOLDERS[:1] + FOLDERS[2:], 2)
    folder, pattern, some = rng.choice(FOLDERS), rng.choice(PATTERNS), rng.sample(FILES, 3)
    anything, depth = rng.choice([a, folder]), rng.choice([None, 1, 2])
    data, start, end = (
        rng.randbytes(rng.randrange(1, 30)),
        rng.randrange(-5, 1),
        rng.randrange(1, 9),
    )
    slash, slash2 = (rng.choice(["", "/"]) for _ in range(2))
    span = {"start": start} if start else {"end": end}
    extras = {"ContentType": "text/x", "Metadata": {"k": "v w"}, "CacheControl": "no-cache"}
    calls = {
        "pipe": lambda fs, at, here: fs.pipe(at(a), data),
        "pipe many": lambda fs, at, here: fs.pipe({at(n): data for n in some}),
        "write": lambda fs, at, here: write(fs, at(a), data, "wb", **extras),
        "append": lambda fs, at, here: write(fs, at(a), data, "ab"),
        "touch": lambda fs, at, here: fs.touch(at(a)),
        "read": lambda fs, at, here: read(fs, at(a), end),
        "cat": lambda fs, at, here: fs.cat(at(a)),
        "cat many": lambda fs, at, here: fs.cat([*map(at, some)], on_error="omit"),
        "cat pattern": lambda fs, at, here: fs.cat(at("d/*.txt")),
        "cat_file": lambda fs, at, here: fs.cat_file(at(a), **span),
        "exists": lambda fs, at, here: [f(at(anything)) for f in (fs.exists, fs.isdir, fs.isfile)],
        "info": lambda fs, at, here: (fs.info(at(anything))["type"], fs.size(at(anything))),
        "type": lambda fs, at, here: fs.info(at(a))["ContentType"].replace("binary", "application"),
        "metadata": lambda fs, at, here: fs.metadata(at(a)).get("k"),
        "ls": lambda fs, at, here: sorted(fs.ls(at(anything))),
        "ls detail": lambda fs, at, here: sorted(map(str, map(info, fs.ls(at(folder), True)))),
        "find": lambda fs, at, here: fs.find(at(anything), maxdepth=depth),
        "glob": lambda fs, at, here: fs.glob(at(pattern)),
        "walk": lambda fs, at, here: [
            (r, sorted(d), sorted(f)) for r, d, f in fs.walk(at(folder)) if d or f
        ],
        "du": lambda fs, at, here: fs.du(at(anything)),
        "rm": lambda fs, at, here: fs.rm(at(a)),
        "rm many": lambda fs, at, here: fs.rm([*map(at, some)]),
        "rm tree": lambda fs, at, here: fs.rm(at(anything), recursive=True),
        "copy": lambda fs, at, here: fs.copy(at(a), at(b)),
        "copy into": lambda fs, at, here: fs.copy(at(one + "/a.txt"), at(other) + "/"),
        "copy tree": lambda fs, at, here: fs.copy(at(one) + slash, at(other) + slash2, True),
        "mv": lambda fs, at, here: fs.mv(at(a), at(b)),
        "get": lambda fs, at, here: fs.get(at(a), f"{here}/{b}"),
        "get tree": lambda fs, at, here: fs.get(
            at(one) + slash, f"{here}/{other}{slash2}", recursive=True
        ),
        "get pattern": lambda fs, at, here: fs.get(at("d/*.txt"), f"{here}/{other}/"),
        "put": lambda fs, at, here: fs.put(f"{here}/{a}", at(b)),
        "put tree": lambda fs, at, here: fs.put(
            f"{here}/{one}{slash}", at(other) + slash2, recursive=True
        ),
    }
    name = rng.choice(list(calls))

    def call(*arguments):
        result = calls[name](*arguments)
        return None if name.split()[0] in CHANGES else result

    return f"{name}: {a} {b} {one}{slash} {other}{slash2} {anything} {pattern} {start} {end}", call


def outcome(call, fs, store, here):
    try:
        result = repr(call(fs, lambda name: f"{store.bucket}/root/{name}", here))
    except FileNotFoundError:
        result = "missing"
    for folder in sorted(here.rglob("*/"), reverse=True):
        if not any(folder.iterdir()):
            shutil.rmtree(folder)
    local = {str(p.relative_to(here)): p.read_bytes() for p in here.rglob("*") if p.is_file()}
    stored = {key: store.get(key) for key in store.keys()}
    return result.replace(store.bucket, "bucket"), stored, local


@pytest.mark.parametrize("seed", range(6))
def test_the_same_calls_have_the_same_outcomes(new_store, tmp_path, seed):
    rng, sides = random.Random(seed), []
    for name in ("s3fs", "ours"):
        store = new_store("minio")
        options = {"endpoint_url": store.endpoint, "skip_instance_cache": True}
        tfvfs.install("s3", env=store.env)
        theirs = s3fs.S3FileSystem(use_listings_cache=False, **options)
        sides.append(
            (theirs if name == "s3fs" else fsspec.filesystem("s3"), store, tmp_path / name)
        )
        for file in FILES[:7]:
            store.put(file, file.encode())
            Path(tmp_path, name, file).parent.mkdir(parents=True, exist_ok=True)
            Path(tmp_path, name, file).write_text("local")
    for _ in range(80):
        label, call = random_call(rng)
        theirs, ours = (outcome(call, *side) for side in sides)
        for own, expected in zip(ours, theirs, strict=True):
            assert own == expected, label
