"""A real session bus, with a service that stands for a desktop's notifications and its portal."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from dbus_fast.aio import MessageBus
from dbus_fast.service import ServiceInterface, dbus_method, dbus_signal

# With no service folders, the bus can start none of this machine's programs.
CONFIGURATION = """<busconfig><type>session</type><listen>unix:dir={folder}</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


class Desktop(ServiceInterface):
    def __init__(self, address):
        super().__init__("org.freedesktop.Notifications")
        self.address, self.shown, self.opened = address, [], []

    @dbus_method()
    def Notify(
        self, app: "s", replaces: "u", icon: "s", title: "s", text: "s",
        actions: "as", hints: "a{sv}", timeout: "i",
    ) -> "u":  # fmt: skip
        self.shown.append((title, text))
        return len(self.shown)

    @dbus_method()
    def GetCapabilities(self) -> "as":
        return ["actions", "body", "body-markup"]

    @dbus_method()
    def GetServerInformation(self) -> "ssss":
        return ["test", "test", "1", "1.2"]

    @dbus_signal(name="ActionInvoked")
    def click(self) -> "us":
        """Click the newest notification."""
        return [len(self.shown), "default"]


class _Portal(ServiceInterface):
    def __init__(self, opened):
        super().__init__("org.freedesktop.portal.OpenURI")
        self._opened = opened

    @dbus_method()
    def OpenURI(self, window: "s", link: "s", options: "a{sv}") -> "o":
        self._opened.append(link)
        return "/request"


@contextlib.asynccontextmanager
async def desktop_session():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        Path(folder, "bus.conf").write_text(CONFIGURATION.format(folder=folder))
        options = f"--config-file={folder}/bus.conf", "--print-address", "--nofork"
        daemon = await asyncio.create_subprocess_exec(
            "dbus-daemon", *options, stdout=asyncio.subprocess.PIPE
        )
        try:
            desktop = Desktop((await daemon.stdout.readline()).decode().strip())
            bus = await MessageBus(desktop.address).connect()
            bus.export("/org/freedesktop/Notifications", desktop)
            bus.export("/org/freedesktop/portal/desktop", _Portal(desktop.opened))
            for name in ("org.freedesktop.Notifications", "org.freedesktop.portal.Desktop"):
                await bus.request_name(name)
            yield desktop
            bus.disconnect()
        finally:
            daemon.terminate()
            await daemon.wait()
