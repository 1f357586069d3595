"""A host's side of OAuth, one request at a time, against the proxy's authorization server."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

import aiohttp
from yarl import URL

from tests.harness.browser import Browser

CALLBACK = "http://127.0.0.1:9/back"
"""No test opens a host's redirect URI. It only reads what the browser would be sent to."""


@dataclass
class Answer:
    status: int
    headers: dict
    json: dict

    def __getitem__(self, name):
        assert name in self.json, self
        return self.json[name]


async def post(url, form=None, **options):
    form = form and [(name, value) for name, value in dict(form).items() if value is not None]
    async with aiohttp.request("POST", url, **{"data": form, **options}) as answer:
        return Answer(answer.status, answer.headers, await answer.json())


async def visit(browser, url, form=None):
    """One request of a browser, which follows no redirect: the status, headers and text."""
    async with (
        aiohttp.ClientSession(cookie_jar=browser.jar) as session,
        session.request(
            "POST" if form else "GET", URL(url, encoded=True), data=form, allow_redirects=False
        ) as answer,
    ):
        return answer.status, answer.headers, await answer.text()


def query_in(url):
    return dict(parse_qsl(urlsplit(url).query))


def csrf_in(page):
    return re.search(r'name="csrf" value="(\w+)"', page)[1]


class OAuthHost:
    def __init__(self, server, client_id=None, redirect_uri=CALLBACK):
        self.server, self.client_id, self.redirect_uri = server, client_id, redirect_uri
        self.resource = f"{server}/mcp/calendar"
        self.verifier = secrets.token_urlsafe(48)

    async def register(self, *redirect_uris, **metadata):
        metadata = {"client_name": "Test host", **metadata}
        metadata["redirect_uris"] = redirect_uris or [self.redirect_uri]
        self.client_id = (await post(f"{self.server}/oauth/register", json=metadata))["client_id"]
        return self

    def link(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "resource": self.resource,
            "state": "the host's state",
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            **changes,
        }
        given = {name: value for name, value in query.items() if value is not None}
        return f"{self.server}/oauth/authorize?{urlencode(given)}"

    async def consent(self, browser, answer="allow", **changes):
        """Answer the consent page, and return where that sends the browser."""
        status, _, page = await visit(browser, link := self.link(**changes))
        assert status == 200, page
        form = {"csrf": csrf_in(page), "answer": answer}
        return (await visit(browser, link, form))[1]["location"]

    async def authorize(self, person="alice", **changes):
        """Return the URL with which the browser comes back to the host."""
        browser = Browser(person=person)
        callback = await browser.open(await self.consent(browser, **changes), until="/login/")
        status, headers, page = await visit(browser, callback)
        assert status == 303, page
        return headers["location"]

    async def redeem(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        return await self.token("authorization_code", **{**form, **changes})

    async def sign_in(self, person="alice", **changes):
        return await self.redeem(query_in(await self.authorize(person, **changes))["code"])

    async def refresh(self, tokens, **changes):
        return await self.token("refresh_token", refresh_token=tokens["refresh_token"], **changes)

    async def token(self, grant_type, **form):
        usual = {"grant_type": grant_type, "client_id": self.client_id, "resource": self.resource}
        return await post(f"{self.server}/oauth/token", {**usual, **form})

    async def revoke(self, token):
        form = {"client_id": self.client_id, "token": token}
        return await post(f"{self.server}/oauth/revoke", form)
