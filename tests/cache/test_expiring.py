import threading

import pytest

from tfvfs import ExpiringLRUCache, InvalidArgumentError


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_an_entry_exactly_max_age_old_is_a_hit_and_a_lookup_does_not_renew_it():
    clock = Clock()
    cache = ExpiringLRUCache(2, 0, clock)
    cache.insert("a", 1)
    clock.now = 2
    assert cache.lookup("a") == 1
    clock.now = 2.001
    assert cache.lookup("a", "gone") == "gone"


def test_max_age_zero_stores_nothing():
    cache = ExpiringLRUCache(0, 4, Clock())
    cache.insert("a", 1)
    assert cache.lookup("a") is None
    assert [cache.lookup_or_compute("a", lambda _, n=n: n) for n in range(2)] == [0, 1]


def test_the_least_recently_used_entry_goes_first():
    cache = ExpiringLRUCache(10, 2, Clock())
    cache.insert("a", 1)
    cache.insert("b", 2)
    cache.lookup("a")
    cache.insert("c", 3)
    assert [cache.lookup(key) for key in "abc"] == [1, None, 3]


def test_max_entries_zero_is_no_bound_but_expired_entries_do_not_pile_up():
    clock = Clock()
    cache = ExpiringLRUCache(3000, 0, clock)
    for key in range(30_000):
        clock.now = key
        cache.insert(key, key)
    assert all(cache.lookup(key) == key for key in range(27_000, 30_000))
    assert len(cache._entries) < 7000


def test_delete_says_whether_the_key_was_there_and_clear_drops_all():
    cache = ExpiringLRUCache(10, 0, Clock())
    cache.insert("a", None)
    cache.insert("b", 2)
    assert [cache.delete("a"), cache.delete("a"), cache.lookup("b")] == [True, False, 2]
    cache.clear()
    assert cache.lookup("b") is None


def test_a_computed_value_is_stored_even_if_none_but_a_failure_is_not():
    cache = ExpiringLRUCache(10, 0, Clock())
    with pytest.raises(ZeroDivisionError):
        cache.lookup_or_compute("a", lambda key: 1 / 0)
    assert cache.lookup_or_compute("a", lambda key: None) is None
    assert cache.lookup_or_compute("a", lambda key: 1 / 0) is None


def test_a_computation_holds_no_lock_and_cannot_undo_a_delete():
    cache = ExpiringLRUCache(10, 0, Clock())

    def compute(key):
        other = threading.Thread(target=cache.delete, args=(key,))
        other.start()
        other.join()
        return "stale"

    assert cache.lookup_or_compute("a", compute) == "stale"
    assert cache.lookup("a") is None


def test_negative_limits_are_refused():
    with pytest.raises(InvalidArgumentError, match="max_age"):
        ExpiringLRUCache(-1, 0)
