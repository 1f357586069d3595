"""Gives a token request, read from stdin, to idpyoidc's own RFC 8693 server.

It prints what that issues.
"""

import json
import sys
from urllib.parse import parse_qsl

from idpyoidc.message.oauth2 import AuthorizationRequest
from idpyoidc.server import Server
from idpyoidc.server.authn_event import create_authn_event
from idpyoidc.server.configure import ASConfiguration
from idpyoidc.server.oauth2.token import Token

GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
sent = json.load(sys.stdin)
keys = {
    "key_defs": [{"type": "EC", "crv": "P-256", "use": ["sig"]}, {"type": "RSA", "use": ["sig"]}]
}
handler = {"class": "idpyoidc.server.token.jwt_token.JWTToken", "kwargs": {"lifetime": 600}}
settings = {
    "issuer": "https://idp.example.com",
    "keys": {**keys, "uri_path": "jwks.json"},
    "endpoint": {
        "token": {
            "path": "token",
            "class": Token,
            "kwargs": {"client_authn_method": ["client_secret_basic"]},
        }
    },
    "token_handler_args": {
        "code": {"kwargs": {"lifetime": 600}},
        "token": handler,
        "refresh": handler,
    },
}
server = Server(ASConfiguration(conf=settings, base_path="."), cwd=".")
client = {
    "client_secret": sent["secret"],
    "grant_types_supported": [GRANT],
    "allowed_scopes": ["calendar.read"],
}
server.context.cdb["pratique"] = {**client, "client_id": "pratique", "client_salt": "salt"}

sessions = server.context.session_manager
asked = AuthorizationRequest(client_id="pratique", response_type="code", scope=["calendar.read"])
session = sessions.create_session(create_authn_event("alice"), asked, "alice", client_id="pratique")
grant = sessions.get_grant(session)
grant.scope = ["calendar.read"]
rules = {"supports_minting": ["access_token"]}
subject = grant.mint_token(
    session,
    server.context,
    "access_token",
    sessions.token_handler["access_token"],
    usage_rules=rules,
)

endpoint = server.get_endpoint("token")
form = {**dict(parse_qsl(sent["body"])), "subject_token": subject.value}
request = endpoint.parse_request(form, {"headers": sent["headers"]})
answer = request if "error" in request else endpoint.process_request(request)
print(json.dumps(dict(answer.get("response_args", answer))))
