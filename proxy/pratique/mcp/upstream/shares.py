"""Shares an upstream's connections among callers, so that none can take them all."""

import os
from collections import Counter
from collections.abc import Collection

from pratique.mcp.upstream.channel import Channel

MOST_PER_FREE = 3
"""A caller who holds more than this many times the free connections gets no further one."""
MOST_STARTING = 1 if (os.cpu_count() or 1) <= 2 else 2
"""How many children of one upstream may be starting at once for one caller."""


def has_room(owner: str | None, held: Counter[str | None], most: int) -> bool:
    """Return whether a connection can be added. An `owner` of None competes with nobody."""
    free = most - held.total()
    return free > 0 and (owner is None or held[owner] <= MOST_PER_FREE * free)


def giving_way(
    owner: str | None, held: Counter[str | None], connected: Collection[Channel]
) -> Channel | None:
    """Return the idle channel to disconnect: the oldest of whoever holds the most.

    A caller never displaces somebody who holds no more than they do.
    """
    idle = [
        channel
        for channel in connected
        if not channel.busy and (channel.owner == owner or held[channel.owner] > held[owner])
    ]
    return min(idle, key=lambda channel: (-held[channel.owner], channel.used_at), default=None)
