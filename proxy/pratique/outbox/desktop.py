"""Shows notifications on this machine's desktop. A click opens a page of the console."""

import asyncio
import html
import logging
import os
import sys
import time
import webbrowser
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pratique.core.tasks import TaskSet
from pratique.core.text import one_line

if TYPE_CHECKING:
    from desktop_notifier import DesktopNotifier

MOST_A_MINUTE = 6
"""Further notifications are dropped. The page that any of them opens lists everything."""
TIMEOUT = 10

_BUS = "DBUS_SESSION_BUS_ADDRESS"
_APPLESCRIPT = "on run {heading, body}\ndisplay notification body with title heading\nend run"

log = logging.getLogger(__name__)


class Desktop:
    def __init__(self, link_to: Callable[[str], Awaitable[str]]) -> None:
        """`link_to` returns a link that signs in and opens a page. It is made only on a click."""
        self._link_to = link_to
        self._tasks = TaskSet()
        self._shown: deque[float] = deque([-60.0] * MOST_A_MINUTE, MOST_A_MINUTE)

    def show(self, title: str, text: str, page: str) -> None:
        if time.monotonic() >= self._shown[0] + 60:
            self._shown.append(time.monotonic())
            self._tasks.start(self._show(title, one_line(text, 300), page))

    async def close(self) -> None:
        await self._tasks.close()

    async def _show(self, title: str, text: str, page: str) -> None:
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(TIMEOUT):
                if sys.platform == "darwin":  # Only an app bundle may use the library there.
                    command = "osascript", "-e", _APPLESCRIPT, title, text
                    await (await asyncio.create_subprocess_exec(*command)).wait()
                elif _has_session_bus():
                    await self._notify(title, text, page)

    async def _notify(self, title: str, text: str, page: str) -> None:
        from desktop_notifier import Button

        def open_page() -> None:
            self._tasks.start(self._open(page))

        await self._notifier.send(
            title,
            html.escape(text, quote=False),  # A desktop reads the text as markup.
            buttons=[Button("Open", open_page)],
            on_clicked=open_page,
        )

    @cached_property
    def _notifier(self) -> "DesktopNotifier":
        from desktop_notifier import DesktopNotifier

        # A machine may have a session bus and no desktop, which is not worth a traceback.
        logging.getLogger("desktop_notifier").setLevel(logging.ERROR)
        return DesktopNotifier("pratique", app_icon=None)

    async def _open(self, page: str) -> None:
        link = await self._link_to(page)
        if not (await _open_through_portal(link) or await asyncio.to_thread(webbrowser.open, link)):
            log.warning("No browser could be opened. Run: pratique console")


def _has_session_bus() -> bool:
    """Hosts often launch a server with few variables, so the bus's usual place is tried too."""
    usual = f"/run/user/{os.getuid()}/bus"
    if _BUS not in os.environ and os.path.exists(usual):
        os.environ[_BUS] = f"unix:path={usual}"
    return os.environ.get(_BUS, "").startswith("unix:")


async def _open_through_portal(link: str) -> bool:
    """Ask the desktop to open a link. That needs no display, and puts the link in no command."""
    from dbus_fast import Message, MessageType
    from dbus_fast.aio import MessageBus

    name, path = "org.freedesktop.portal", "/org/freedesktop/portal/desktop"
    bus = await MessageBus().connect()
    try:
        call = f"{name}.Desktop", path, f"{name}.OpenURI", "OpenURI"
        reply = await bus.call(Message(*call, signature="ssa{sv}", body=["", link, {}]))
    finally:
        bus.disconnect()
    return reply.message_type is MessageType.METHOD_RETURN
