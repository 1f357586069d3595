"""Print what a server lists, as the Python SDK's client sees it. Arguments: a URL, or a command."""

import asyncio
import json
import os
import sys

import mcp
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

LISTS = {
    "tools": "tools",
    "prompts": "prompts",
    "resources": "resources",
    "resource_templates": "resources",
}


async def lists(client, capabilities):
    found = {}
    for name, capability in LISTS.items():
        if getattr(capabilities, capability) is not None:
            try:
                page = (await getattr(client, f"list_{name}")()).model_dump(
                    mode="json", by_alias=True
                )
                found[name] = page["resourceTemplates" if name == "resource_templates" else name]
            except Exception as error:
                found[name] = error.error.code
    return found


async def main(target, *arguments):
    if target.startswith("http://"):
        transport = streamable_http_client(target)
    else:
        transport = stdio_client(
            StdioServerParameters(command=target, args=list(arguments), env=dict(os.environ))
        )
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport) as client:
            return {
                "revision": client.protocol_version,
                **await lists(client, client.server_capabilities),
            }
    async with transport as (read, write, *_), mcp.ClientSession(read, write) as session:
        introduction = await session.initialize()
        return {
            "revision": introduction.protocolVersion,
            **await lists(session, introduction.capabilities),
        }


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
