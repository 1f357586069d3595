"""Runs `fixtures/oidc_provider.mjs`, which is built on the certified `oidc-provider`."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

import aiohttp
import jwt

from tests.harness import programs

CLIENT = {"client_id": "pratique", "client_secret": "the-proxys-secret"}
_SCRIPT = Path(__file__).parents[2] / "fixtures/oidc_provider.mjs"


class RealProvider:
    def __init__(self, url):
        self.url = url
        self._keys = jwt.PyJWKClient(f"{url}/jwks")

    def verify(self, token, audience, **options):
        key = self._keys.get_signing_key_from_jwt(token)
        return jwt.decode(token, key, ["RS256"], audience=audience, issuer=self.url, **options)

    async def disable(self, person):
        async with aiohttp.request("POST", f"{self.url}/disable/{person}", raise_for_status=True):
            pass


@contextlib.asynccontextmanager
async def oidc_provider(*redirect_uris, people=None, trusts=""):
    """`people` maps names to groups, and makes it a company's provider, as the script explains."""
    process = await asyncio.create_subprocess_exec(
        programs.conda(programs.NODE) / "node",
        _SCRIPT,
        programs.npm("oidc-provider@9.16.1"),
        *redirect_uris,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "PEOPLE": json.dumps(people), "TRUSTS": trusts},
    )
    try:
        while not (line := await process.stdout.readline()).startswith(b"serving "):
            assert line, "The provider did not start"
        yield RealProvider(line.split()[1].decode())
    finally:
        process.kill()
        await process.wait()
