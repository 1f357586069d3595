"""Runs the OAuth authorization code flow with PKCE.

Authlib writes the messages. It is slow to import, so it is loaded only when somebody signs in.
"""

import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from pratique.core.strictjson import Object
from pratique.net import oauth
from pratique.net.http import HttpClient
from pratique.net.metadata import Undiscovered, endpoint, names_issuer
from pratique.net.oauth import Client, ProviderError


@dataclass(frozen=True)
class Flow:
    """Holds what must be kept, hidden from the browser, while a person is at the provider."""

    issuer: str | None
    promises_issuer: bool
    """Whether the provider says that it names itself in its answer (RFC 9207)."""
    token_url: str
    redirect_uri: str
    resource: str | None
    state: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)
    verifier: str = field(default_factory=lambda: secrets.token_urlsafe(48), repr=False)
    nonce: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)


def begin(
    metadata: Object,
    found_from: str,
    client_id: str,
    redirect_uri: str,
    scopes: list[str],
    resource: str | None = None,
    prompt: str | None = None,
) -> tuple[str, Flow]:
    """Return the URL to send the person to, and the flow to keep until they are back."""
    from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
    from authlib.oauth2.rfc7636 import create_s256_code_challenge

    start, token_url = (
        endpoint(metadata, f"{name}_endpoint", found_from) for name in ("authorization", "token")
    )
    promises = metadata.get("authorization_response_iss_parameter_supported") is True
    flow = Flow(metadata.get("issuer"), promises, token_url, redirect_uri, resource)
    extra: Object = {
        "code_challenge": create_s256_code_challenge(flow.verifier),
        "code_challenge_method": "S256",
        "resource": resource,
        "nonce": flow.nonce if "openid" in scopes else None,
        "prompt": prompt,
    }
    try:
        url: str = prepare_grant_uri(
            start, client_id, "code", redirect_uri, scopes, flow.state, **extra
        )
    except ValueError:
        raise Undiscovered("its authorization_endpoint is not a valid URL") from None
    return url, flow


def is_answer_to(flow: Flow, query: dict[str, str]) -> bool:
    return secrets.compare_digest(query.get("state", "").encode(), flow.state.encode())


async def finish(flow: Flow, query: dict[str, str], client: Client, http: HttpClient) -> Object:
    """Trade the code for the provider's tokens. `query` is what the browser came back with."""
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    if not is_answer_to(flow, query):
        raise ProviderError("the answer belongs to another sign-in")
    # RFC 9207: a code from one provider must never be sent to another.
    must_match = "iss" in query or flow.promises_issuer
    if flow.issuer and must_match and not names_issuer(flow.issuer, query.get("iss", "")):
        raise ProviderError("the answer came from another provider than the one that was asked")
    if "error" in query or not query.get("code"):
        raise oauth.declined_with(query.get("error", ""))
    fields: Object = {
        "code": query["code"],
        "code_verifier": flow.verifier,
        "resource": flow.resource,
    }
    form = prepare_token_request("authorization_code", redirect_uri=flow.redirect_uri, **fields)
    return await oauth.post(http, flow.token_url, dict(parse_qsl(form)), client)
