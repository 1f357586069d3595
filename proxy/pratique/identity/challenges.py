"""Tells a host where to sign in, by resource metadata (RFC 9728) and challenges (RFC 6750)."""

from urllib.parse import quote, urlsplit

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.workspace.access import AuthSettings

METADATA_PATH = "/.well-known/oauth-protected-resource"
SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
ASK_FOR_TOKEN = "A maintainer can make one with: pratique token issue NAME"

# What RFC 6750 section 3 allows in a parameter, besides letters and digits: neither `"` nor `\`.
_PLAIN = " !#$%&'()*+,-./:;<=>?@[]^_`{|}~"


def metadata(auth: AuthSettings, resource: str) -> Object:
    """Return a route's metadata. Most hosts sign in at the first server that it lists."""
    parts = urlsplit(resource)
    own = [f"{parts.scheme}://{parts.netloc}"] if auth.behind_server else []
    servers = own + [issuer.issuer for issuer in auth.issuers if not issuer.workloads]
    return {
        "resource": resource,
        **({"authorization_servers": servers} if servers else {}),
        **({"scopes_supported": auth.scopes} if auth.scopes else {}),
        "bearer_methods_supported": ["header"],
    }


def metadata_url(resource: str) -> str:
    """Return the metadata's URL, whose well-known part precedes the path (RFC 9728 section 3.1)."""
    parts = urlsplit(resource)
    return f"{parts.scheme}://{parts.netloc}{METADATA_PATH}{parts.path.rstrip('/')}"


def token_source(auth: AuthSettings, resource: str) -> str:
    """Return a sentence that tells a caller where a token for the resource comes from."""
    return f"Its issuers are listed at {metadata_url(resource)}" if auth.issuers else ASK_FOR_TOKEN


def invalid_token(cause: str, advice: str = "Sign in again for a new one.") -> Refusal:
    """Return the refusal of a token. `cause` must quote nothing from the token."""
    message = f"The token was refused: {cause}. {advice}"
    return Refusal(RefusalType.UNAUTHENTICATED, message, details={"error": "invalid_token"})


def challenge(refusal: Refusal, resource: str | None) -> str:
    """Return the value of `WWW-Authenticate`.

    It names no error if the request had no token (RFC 6750 section 3.1). `resource` is None if
    there is no issuer to sign in at, and so no metadata.
    """
    lacks_scope = refusal.type is RefusalType.INSUFFICIENT_SCOPE
    parameters = {
        "realm": None if resource else "pratique",
        "error": "insufficient_scope" if lacks_scope else refusal.details.get("error"),
        "scope": refusal.details.get("scope"),
        "resource_metadata": resource and metadata_url(resource),
    }
    quoted = (
        f'{name}="{quote(value, safe=_PLAIN)}"' for name, value in parameters.items() if value
    )
    return "Bearer " + ", ".join(quoted)
