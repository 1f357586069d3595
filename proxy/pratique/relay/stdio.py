"""Copies lines between the host that launched this process and the background proxy.

If the proxy ends, the host's next request starts another. No message is ever sent twice.
"""

import json
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from pratique.relay.conversation import (
    Message,
    SessionState,
    UnansweredRequests,
    is_request,
    messages_in,
    refusal,
)
from pratique.relay.link import CONTROL, Link, Unavailable, connect, join, log

REJOIN_INTERVAL = 1
"""Seconds between looks for a proxy that somebody else has started."""


def relay(root: str, upstream: str | None) -> int:
    """Serve one upstream, or all for None, until the input ends. Return the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        Relay(root, upstream).run()
    except Unavailable as failure:
        _log_failure(failure)
        return failure.status
    except OSError as error:
        _log_failure(error)
        return 1
    return 0


class Relay:
    """The main thread reads the host, and one thread for each link reads the proxy."""

    def __init__(self, root: str, upstream: str | None) -> None:
        self._root = root
        self._host = {"upstream": upstream, "folder": os.getcwd(), "variables": dict(os.environ)}
        self._session = SessionState()
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._is_over = threading.Event()
        self._sending = threading.Lock()
        """Is held while a message is sent, and while the link is changed."""
        self._link: Link | None = None
        self._use(connect(root, {**self._hello(), "is_new": True}))

    def run(self) -> None:
        while line := self._input.readline(self._limit + 1):
            rest = self._rest_of(line)
            with self._sending:
                self._forward(line, rest)
            for _ in rest:  # What was not forwarded must not pass for a line of its own.
                pass
        with self._sending:
            self._is_over.set()
            if self._link:
                with suppress(OSError):
                    self._link.socket.shutdown(socket.SHUT_WR)
        self._reader.join()

    def _hello(self) -> Message:
        return {"wants": "stdio", **self._host, **self._session.summary()}

    def _use(self, link: Link) -> Link:
        self._link = link
        self._limit: int = link.greeting["request_size"]
        self._unanswered = UnansweredRequests(self._session)
        self._reader = threading.Thread(
            target=self._read, args=(link, self._unanswered), daemon=True
        )
        self._reader.start()
        return link

    def _rest_of(self, piece: bytes) -> Iterator[bytes]:
        """Yield the rest of a line that is too long to hold, or the newline that it lacks."""
        while not piece.endswith(b"\n"):
            piece = self._input.readline(1 << 20) or b"\n"
            yield piece

    def _forward(self, line: bytes, rest: Iterator[bytes]) -> None:
        messages = messages_in(line) if len(line) <= self._limit + line.endswith(b"\n") else []
        if self._link and self._send(self._link, line, rest, messages):
            return
        requests = list(filter(is_request, messages))
        if not requests and (messages or line.isspace()):
            return  # A notification or a response concerns only the proxy that has gone.
        try:
            link = self._use(connect(self._root, self._hello()))
            if not self._send(link, line, rest, messages):
                raise Unavailable("The background proxy ended again. Try again.")
        except Unavailable as failure:
            _log_failure(failure)
            # The cause may quote the workspace's files, so it is for the person and not the model.
            text = (
                "pratique's background proxy can't be started. A maintainer can run: pratique check"
            )
            self._tell(
                [refusal(each, "upstream-unavailable", text, sent=False) for each in requests]
            )

    def _send(
        self, link: Link, line: bytes, rest: Iterator[bytes], messages: list[Message]
    ) -> bool:
        """Return False if the proxy can't have read the line, since it never got the line's end."""
        self._unanswered.from_host(messages)
        try:
            link.socket.sendall(line)
        except OSError:
            self._unanswered.unsent(messages)
            self._link = None
            return False
        with suppress(OSError):
            for piece in rest:
                link.socket.sendall(piece)
        return True

    def _read(self, link: Link, unanswered: UnansweredRequests) -> None:
        for line in link.lines():
            if not line.startswith(CONTROL):
                unanswered.from_proxy(messages_in(line))
                self._write(line)
        with self._sending:
            link.close()
            if self._link is link:
                self._link = None
            self._tell(unanswered.endings())
        # A host that sends nothing must still hear of changes, once a proxy runs again.
        while not self._is_over.wait(REJOIN_INTERVAL):
            with self._sending:
                if self._reader is not threading.current_thread() or self._is_over.is_set():
                    return
                if joined := join(self._root, self._hello()):
                    self._use(joined)

    def _tell(self, messages: list[Message]) -> None:
        for message in messages:
            self._write(json.dumps(message).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        with suppress(OSError):  # If the host has gone, the input ends too.
            self._output.write(line)
            self._output.flush()


def _log_failure(failure: Exception) -> None:
    log("error: " + str(failure).replace("\n", "\n" + " " * len("error: ")))
