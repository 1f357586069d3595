"""Which scopes in a token satisfy those that a call needs."""

from contextlib import nullcontext

import pytest

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal
from pratique.identity.scopes import require_scopes
from pratique.workspace.access import AuthSettings

ROUTE = "https://gate.example.com/mcp"
AUTH = AuthSettings(
    issuers=[{"issuer": "entra", "profile": "entra"}, {"issuer": "other"}],
    implied_scopes={
        "write": ["read"],
        "admin": ["write", "owner"],
        "owner": ["admin"],
        f"{ROUTE}/all": [f"{ROUTE}/use"],
    },
)


@pytest.mark.parametrize(
    ("issuer", "held", "needed", "is_enough"),
    [
        ("entra", "use", f"{ROUTE}/use", True),
        ("other", "use", f"{ROUTE}/use", False),
        ("other", "use", "api://gate/use", True),
        ("entra", "all", f"{ROUTE}/use", True),
        ("other", "all", f"{ROUTE}/use", False),
        ("other", "owner", "read write", True),
        ("other", "read", "write", False),
        ("other", "write", "read admin", False),
    ],
)
def test_scopes(issuer, held, needed, is_enough):
    with nullcontext() if is_enough else pytest.raises(Refusal, match="needs a token"):
        require_scopes(needed.split(), Caller(issuer, "alice", scopes=(held,)), AUTH)
