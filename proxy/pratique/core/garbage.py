"""Python's collector runs after so many objects, whatever their size. This also runs it after so many bytes.

An exception that is raised from a variable is a cycle, and its traceback holds the messages of its call. Hundreds of
large calls could be refused before enough objects had gathered.
"""

import gc

NEGLIGIBLE = 16 << 10
COLLECT_AFTER = 64 << 20

_since_collection = 0


def count(size: int) -> None:
    """For each message that is about to be read."""
    global _since_collection
    if size > NEGLIGIBLE:
        _since_collection += size
        if _since_collection > COLLECT_AFTER:
            _since_collection = 0
            gc.collect(1)  # Such cycles are young. A full pass would take 0.5 s beside 3,000 open streams.
