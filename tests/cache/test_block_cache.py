import functools
import itertools
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfvfs
from tfvfs import BlockCache
from tfvfs.cache._store import BlockStore

SIZE = 100


def content(name, signature):
    return random.Random(f"{name}{signature}").randbytes(SIZE)


class Backend:
    """Serves any version of any file. A fetch of a name in ``held`` waits for ``release``."""

    def __init__(self, held=(), most=SIZE):
        self.calls = []
        self.held, self.most = held, most
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self, name, signature, offset, n):
        self.calls.append((name, offset))
        if (name, signature) in self.held:
            self.entered.set()
            assert self.release.wait(60)
        return content(name, signature)[offset : offset + min(n, self.most)]


@given(
    st.integers(1, 40),
    st.integers(0, 150),
    st.lists(st.tuples(*map(st.sampled_from, ["rrrvxf", "ab", "12", range(120), range(120)]))),
)
def test_any_history_reads_right_and_stays_under_the_cap(block_size, cap, history):
    cache = BlockCache(block_size, cap, 0, Backend())
    for action, name, signature, offset, n in history:
        if action == "r":
            assert cache.read(name, signature, offset, n) == content(name, signature)[offset:][:n]
        elif action == "v":
            cache.validate_and_update_file_signature(name, signature)
        elif action == "x":
            cache.remove_file(name)
        else:
            cache.flush()
        assert 0 <= cache.cache_size() <= cap
    cache.remove_file("a")
    cache.remove_file("b")
    assert cache.cache_size() == 0


def test_eviction_is_least_recently_used_by_bytes():
    backend = Backend()
    cache = BlockCache(10, 25, 0, backend)
    for offset in (0, 10, 0, 20, 0, 10):
        cache.read("a", 1, offset, 1)
    assert [offset for _, offset in backend.calls] == [0, 10, 20, 10]
    assert cache.cache_size() == 20


@pytest.mark.parametrize(("staleness", "fetches"), [(0, [1, 1, 1]), (5, [1, 1, 2])])
def test_blocks_expire_unless_max_staleness_is_zero(staleness, fetches):
    backend, now, seen = Backend(), [0], []
    cache = BlockCache(10, 100, staleness, backend, lambda: now[0])
    for now[0] in (0, 5, 6):
        cache.read("a", 1, 0, 10)
        seen.append(len(backend.calls))
    assert seen == fetches


def test_a_new_signature_drops_that_files_blocks_alone():
    cache = BlockCache(10, 100, 0, Backend())
    assert cache.validate_and_update_file_signature("a", 1)
    cache.read("a", 1, 0, 20)
    cache.read("b", 1, 0, 10)
    assert cache.validate_and_update_file_signature("a", 1) and cache.cache_size() == 30
    assert not cache.validate_and_update_file_signature("a", 2) and cache.cache_size() == 10
    assert cache.validate_and_update_file_signature("a", 2)


def test_keys_hold_the_version_so_a_read_is_never_torn():
    cache = BlockCache(10, 1000, 0, Backend())
    cache.read("a", 1, 0, 10)
    assert cache.read("a", 2, 0, 20) == content("a", 2)[:20]
    assert cache.read("a", 1, 0, 20) == content("a", 1)[:20]


@pytest.mark.parametrize(
    "invalidate",
    [
        lambda cache: cache.remove_file("a"),
        lambda cache: cache.flush(),
        lambda cache: cache.validate_and_update_file_signature("a", 2),
    ],
)
def test_invalidation_during_a_fetch_neither_drifts_the_count_nor_rolls_back(invalidate):
    backend = Backend(held=[("a", 1)])
    cache = BlockCache(10, 100, 0, backend)
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(cache.read, "a", 1, 0, 10)
        assert backend.entered.wait(60)
        invalidate(cache)
        cache.read("a", 2, 0, 10)
        backend.release.set()
        assert late.result() == content("a", 1)[:10]
    assert cache.cache_size() == 10
    assert cache.validate_and_update_file_signature("a", 2)


def test_a_cut_reply_is_not_the_end_of_the_file():
    assert BlockCache(16, 1000, 0, Backend(most=5)).read("a", 1, 0, 999) == content("a", 1)


def test_data_that_ends_before_the_known_size_is_data_loss_and_is_not_kept():
    cache = BlockCache(64, 1000, 0, Backend())
    with pytest.raises(tfvfs.DataLossError):
        cache.read("a", 1, 64, 64, size=SIZE + 1)
    assert cache.cache_size() == 0


def test_the_signature_map_is_bounded_and_forgets_blocks_with_their_signature():
    cache = BlockCache(10, 1000, 0, Backend(), max_files=3)
    cache.read("first", 1, 0, 10)
    for name in "abc":
        cache.validate_and_update_file_signature(name, 1)
    assert cache.cache_size() == 0
    assert cache.validate_and_update_file_signature("first", 2)  # It is new again.


def test_no_lock_is_held_during_a_fetch_and_threads_share_it():
    backend = Backend(held=[("slow", 1)])
    cache = BlockCache(10, 100, 0, backend)
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(cache.read, "slow", 1, n, 1) for n in range(8)]
        assert backend.entered.wait(60)
        assert cache.read("other", 1, 0, 10) == content("other", 1)[:10]
        backend.release.set()
        assert b"".join(read.result() for read in reads) == content("slow", 1)[:8]
    assert backend.calls == [("slow", 0), ("other", 0)]


def test_a_failed_fetch_is_raised_and_not_remembered():
    outcomes = [b"0123456789", tfvfs.AbortedError("gone")]

    def fetch(*arguments):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    cache = BlockCache(10, 100, 0, fetch)
    with pytest.raises(tfvfs.AbortedError):
        cache.read("a", 1, 0, 4)
    assert cache.read("a", 1, 0, 4) == b"0123"


def test_an_interrupt_at_any_call_leaves_the_store_usable():
    def work(store):
        for number in range(12):
            store.put(f"f{number % 3}", "v", number % 5, b"%04d" % (number % 5))
            if number == 8:
                store.remove_file("f1")

    def interrupt(moment, calls, frame, event, argument):
        if event == "c_return" and argument.__name__ == "__enter__":
            return  # Python lets no signal in between a lock's __enter__ and its block.
        if event in ("call", "c_return") and next(calls) == moment:
            raise KeyboardInterrupt

    for moment in itertools.count():
        store = BlockStore(4, 20, 0, float, resist_scans=True)
        try:
            sys.setprofile(functools.partial(interrupt, moment, itertools.count()))
            work(store)
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            pass
        for name in ("f0", "f2"):
            store.remove_file(name)
        for index in range(8):
            store.put("other", "v", index, b"next")
        assert [store.get("other", "v", index) for index in range(3, 8)] == [b"next"] * 5
        assert store.size == 20
    assert moment > 100
