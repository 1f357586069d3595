"""Runs FastMCP's proxy at its fastest settings.

Those are one client that stays open, no sessions and plain JSON. The arguments are URL and PORT.
"""

import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server.providers.proxy import FastMCPProxy


async def main(url, port):
    async with Client(url) as client:
        app = FastMCPProxy(client_factory=lambda: client).http_app(
            stateless_http=True, json_response=True
        )
        await uvicorn.Server(
            uvicorn.Config(app, port=int(port), log_level="error", timeout_keep_alive=600)
        ).serve()


uvloop.run(main(*sys.argv[1:]))
