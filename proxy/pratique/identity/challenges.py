"""How a host learns where to sign in: resource metadata (RFC 9728) and bearer challenges (RFC 6750)."""

from urllib.parse import quote, urlsplit

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.workspace.access import Auth

METADATA_PATH = "/.well-known/oauth-protected-resource"

# What RFC 6750 section 3 allows in a parameter, besides letters and digits: neither `"` nor `\`.
_PLAIN = " !#$%&'()*+,-./:;<=>?@[]^_`{|}~"


def metadata(auth: Auth, resource: str) -> Object:
    return {
        "resource": resource,
        **({"authorization_servers": [issuer.issuer for issuer in auth.issuers]} if auth.issuers else {}),
        **({"scopes_supported": auth.scopes} if auth.scopes else {}),
        "bearer_methods_supported": ["header"],
    }


def metadata_url(resource: str) -> str:
    """The well-known part goes between the host and the path (RFC 9728 section 3.1)."""
    parts = urlsplit(resource)
    return f"{parts.scheme}://{parts.netloc}{METADATA_PATH}{parts.path.rstrip('/')}"


def invalid_token(cause: str) -> Refusal:
    """`cause` must quote nothing from the token."""
    message = f"The token was refused: {cause}. Sign in again for a new one."
    return Refusal(RefusalType.UNAUTHENTICATED, message, details={"error": "invalid_token"})


def challenge(refusal: Refusal, resource: str) -> str:
    """The value of `WWW-Authenticate`. A request that had no token is told of no error (RFC 6750 section 3.1)."""
    lacks_scope = refusal.type is RefusalType.INSUFFICIENT_SCOPE
    parameters = {
        "error": "insufficient_scope" if lacks_scope else refusal.details.get("error"),
        "scope": refusal.details.get("scope"),
        "resource_metadata": metadata_url(resource),
    }
    quoted = (f'{name}="{quote(value, safe=_PLAIN)}"' for name, value in parameters.items() if value)
    return "Bearer " + ", ".join(quoted)
