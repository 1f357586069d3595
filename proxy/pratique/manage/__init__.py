"""Management operations that the command line and the console share.

The functions in this package print nothing and return values.
"""

from typing import Any


def report(**fields: object) -> dict[str, Any]:
    """Return a public JSON document. Within one version, fields may be added but never changed."""
    return {"version": 1, **fields}
