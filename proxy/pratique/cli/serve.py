"""`pratique serve` and `pratique stdio`."""


def serve() -> None:
    """Serve the workspace over HTTP."""
    raise NotImplementedError


def stdio() -> None:
    """Serve a host that launches a command."""
    raise NotImplementedError
