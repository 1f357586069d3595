"""Wait for a state, never for a time."""

import asyncio
import inspect
import time


async def eventually(condition, what=None, *, patience=20):
    """The first true value of `condition()`, which may be async."""
    deadline = time.monotonic() + patience
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {patience} s in vain for {what or 'the condition'}")
        await asyncio.sleep(0.005)
