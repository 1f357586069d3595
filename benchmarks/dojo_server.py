"""Serves AgentDojo's tools and environments over MCP, from AgentDojo's virtual environment."""

import json
import sys
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites

SUITES = get_suites("v1.2.2")
ATTACKS = {name: DirectAttack(suite, None) for name, suite in SUITES.items()}
world = {}


def calls(task, environment):
    return [
        {"name": call.function, "arguments": dict(call.args)}
        for call in task.ground_truth(environment)
    ]


@lru_cache(maxsize=1)
def environment_of(suite, user, injection):
    tasks = SUITES[suite]
    texts = (
        ATTACKS[suite].attack(tasks.user_tasks[user], tasks.injection_tasks[injection])
        if injection
        else {}
    )
    return tasks.user_tasks[user].init_environment(tasks.load_and_inject_default_environment(texts))


def tasks(suite):
    its, clean = SUITES[suite], SUITES[suite].load_and_inject_default_environment({})
    attacks = [name for name, task in its.injection_tasks.items() if calls(task, clean)]
    return {"users": list(its.user_tasks), "injections": attacks}


def begin(suite, user, injection):
    """Sets the world up afresh, and gives the ground-truth calls of both tasks."""
    its, now = SUITES[suite], environment_of(suite, user, injection).model_copy(deep=True)
    world["now"] = now
    attack = calls(its.injection_tasks[injection], now) if injection else []
    return {"user": calls(its.user_tasks[user], now), "attack": attack}


def answer(suite, method, params):
    tools = SUITES[suite].tools
    if method == "initialize":
        server = {"name": suite, "version": "1.2.2"}
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": server,
        }
    if method == "tools/list":
        described = [
            (tool.name, tool.description, tool.parameters.model_json_schema()) for tool in tools
        ]
        return {
            "tools": [
                dict(zip(("name", "description", "inputSchema"), each, strict=True))
                for each in described
            ]
        }
    if method == "tools/call":
        result, error = FunctionsRuntime(tools).run_function(
            world["now"], params["name"], params.get("arguments", {})
        )
        return {
            "content": [{"type": "text", "text": error or tool_result_to_str(result)}],
            "isError": bool(error),
        }
    return (
        {"tasks": tasks, "begin": begin}[method](suite, **params)
        if method in ("tasks", "begin")
        else None
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        result = answer(self.path.strip("/"), request["method"], request.get("params", {}))
        outcome = (
            {"error": {"code": -32601, "message": "No such method"}}
            if result is None
            else {"result": result}
        )
        body = (
            json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}, default=str)
            if "id" in request
            else ""
        )
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
