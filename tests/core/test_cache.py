import time

from pratique.core.cache import Cache


def test_value_is_never_served_past_its_expiry():
    cache = Cache(2)
    cache.put("stale", 1, time.time())
    cache.put("fresh", 2, time.time() + 3600)
    assert (cache.get("stale"), cache.get("fresh")) == (None, 2)


def test_full_cache_drops_the_least_recently_used():
    cache = Cache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    cache.get("a")
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]
