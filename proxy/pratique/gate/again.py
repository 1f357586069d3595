"""An operation that has had to wait passes the whole gate again, on the release that serves by then."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(eq=False)
class Again(Exception):
    wait: Callable[[], Awaitable[None]]
    """While it runs, the operation holds no place under any limit."""
