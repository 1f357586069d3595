"""What pratique is compared with. Each gives its target and its process id."""

from benchmarks.load import Target
from benchmarks.stage import HERE, free_port
from tests.harness import programs


async def fastmcp(stage, stub):
    python = programs.pypi("fastmcp==4.2.10", "uvloop==0.24.0", "httptools==0.9.0") / "python"
    port = free_port()
    command = [python, HERE / "fastmcp_proxy.py", stub, str(port)]
    pid = await stage.start(command, port, {"FASTMCP_CHECK_FOR_UPDATES": "off"})
    return Target(f"http://127.0.0.1:{port}/mcp"), pid


PEERS = {"FastMCP": fastmcp}
