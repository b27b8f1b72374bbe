import fnmatch
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfvfs

NAMES = [".hidden", "a*", "a1", "a2", "a[1]", "ab", "b\\c", "d/x1", "d/x2", "e/x1"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a?", ["a*", "a1", "a2", "ab"]),
        ("a[1]", ["a1"]),
        (r"a\[1]", ["a[1]"]),
        (r"a\*", ["a*"]),
        ("a[^0-9]", ["a*", "ab"]),
        (r"b\\c", ["b\\c"]),
        ("*n", [".hidden"]),
        ("*/x1", ["d/x1", "e/x1"]),
        ("d*1", []),
        ("*/", ["d", "e"]),
        ("d", ["d"]),
        ("missing/*", []),
        ("a1/*", []),
    ],
)
def test_a_pattern_matches(store, pattern, expected):
    for folder in "de":
        store.env.create_dir(store.uri(folder))
    for name in NAMES:
        store.env.write_bytes(store.uri(name), b"")
    assert store.env.get_matching_paths(store.uri(pattern)) == [store.uri(n) for n in expected]


@pytest.mark.parametrize("pattern", ["[", "a[b", "[]", "[^", "[z-a]", "a\\", "missing/[/x"])
def test_a_broken_pattern_is_invalid(pattern):
    with pytest.raises(tfvfs.InvalidArgumentError, match="broken pattern"):
        tfvfs.Env().get_matching_paths(f"memory://{pattern}")


def test_random_patterns_match_as_fnmatch_does(new_store):
    store = new_store("memory")
    names = ["a", "b", "ab", "ba", "aab", "abab", "a-b", "a]", "a\nb", "a" * 60]
    for name in names:
        store.env.write_bytes(store.uri(name), b"")

    @settings(max_examples=300)
    @given(st.lists(st.sampled_from([*"ab*?-", "[ab]", "[!a]", "[]-]", "*a" * 12]), min_size=1))
    def check(pieces):
        pattern = "".join(pieces)
        expected = sorted(store.uri(n) for n in names if fnmatch.fnmatchcase(n, pattern))
        assert store.env.get_matching_paths(store.uri(pattern)) == expected

    check()


def test_relative_local_patterns_give_relative_paths(tmp_path, monkeypatch):
    (tmp_path / "one.txt").touch()
    monkeypatch.chdir(tmp_path)
    assert tfvfs.Env().get_matching_paths("*.txt") == ["one.txt"]
    assert tfvfs.Env().get_matching_paths(f"file://{tmp_path}/*") == [f"file://{tmp_path}/one.txt"]


@pytest.mark.slow
@pytest.mark.usefixtures("batch")
def test_among_3000_keys_a_glob_is_one_request_and_listings_are_paged(new_store):
    store = new_store("minio", proxied=True)
    names = [f"train-{number:05}" for number in range(3000)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.put(f"data/{name}", b""), names))

    found = store.env.get_matching_paths(store.uri("data/train-0001*"))
    assert found == [store.uri(f"data/{name}") for name in names[10:20]]
    assert len(store.proxy.requests) == 1

    assert store.env.get_children(store.uri("data")) == names

    store.proxy.reset()
    store.env.delete_recursively(store.uri("data"))
    changes = [r.method for r in store.proxy.requests if r.method not in ("GET", "HEAD")]
    assert changes == ["POST"] * 3
    assert store.keys() == []
