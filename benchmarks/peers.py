"""What pratique is compared with. Each gives its target and its process id."""

import secrets
from functools import partial

import aiohttp
import trustme

from benchmarks.load import Target
from benchmarks.stage import HERE
from tests.harness import programs
from tests.harness.nginx import nginx
from tests.harness.processes import free_port, run


async def fastmcp(stage, stub):
    python = programs.pypi("fastmcp==4.2.10", "uvloop==0.24.0", "httptools==0.9.0") / "python"
    port = free_port()
    command = [python, HERE / "fastmcp_proxy.py", stub, str(port)]
    pid = await stage.start(command, port, {"FASTMCP_CHECK_FOR_UPDATES": "off"})
    return Target(f"http://127.0.0.1:{port}/mcp"), pid


async def plain_nginx(stage, stub):
    balancer = await stage.enter_async_context(nginx(stub))
    return Target(f"{balancer.url}/mcp"), balancer.pid


async def contextforge(stage, stub, sessions=False):
    """Run it with a JWT for each call, and with the stub registered as a gateway.

    With `sessions`, it keeps its sessions with the stub open.
    """
    folder, port, secret = (
        programs.pypi("mcp-contextforge-gateway==1.0.7", "uvloop==0.24.0"),
        free_port(),
        secrets.token_hex(32),
    )
    authority = stage.folder / "authority.pem"
    trustme.CA().cert_pem.write_to_path(authority)  # It builds a TLS context for each call.
    env = dict.fromkeys(("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET"), secret) | {
        "SSL_CERT_FILE": authority
    }
    env |= dict.fromkeys(
        ("PLATFORM_ADMIN_PASSWORD", "BASIC_AUTH_PASSWORD", "DEFAULT_USER_PASSWORD"), f"A!{secret}"
    )
    env |= {"SSRF_ALLOW_LOCALHOST": "true", "RATE_LIMITING_ENABLED": "false", "LOG_LEVEL": "ERROR"}
    env |= {"TOOL_RATE_LIMIT": "100000000", "DATABASE_URL": f"sqlite:///{stage.folder}/{port}.db"}
    env |= {"USE_STATEFUL_SESSIONS": sessions}
    serve = [
        "-m",
        "uvicorn",
        "mcpgateway.main:app",
        "--port",
        str(port),
        "--log-level",
        "error",
        "--timeout-keep-alive",
        "600",
    ]
    pid = await stage.start([folder / "python", *serve], port, env)
    minting = [
        "-m",
        "mcpgateway.utils.create_jwt_token",
        "--username",
        "admin@example.com",
        "--admin",
        "--secret",
        secret,
    ]
    token = (
        (await run(folder / "python", *minting, env=env, cwd=stage.folder))
        .succeeded()
        .stdout.split()[-1]
    )
    url, gateway = (
        f"http://127.0.0.1:{port}",
        {"name": "stub", "url": stub, "transport": "STREAMABLEHTTP"},
    )
    async with aiohttp.request(
        "POST", f"{url}/gateways", json=gateway, headers={"authorization": f"Bearer {token}"}
    ) as answer:
        assert answer.ok, await answer.text()
    return Target(f"{url}/mcp/", "stub-read", [token], revision="2025-11-25"), pid


PEERS = {
    "nginx": plain_nginx,
    "FastMCP": fastmcp,
    "ContextForge": contextforge,
    "ContextForge, sessions": partial(contextforge, sessions=True),
}
