"""Answers `ListTasks` with its own counts and page tokens, since the agent's cover all callers."""

from collections.abc import Awaitable, Callable, Collection

from pratique.a2a.methods import LIST
from pratique.a2a.upstream.transport import AgentTransport
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
MAX_PAGES = 100


async def list_tasks(
    transport: AgentTransport,
    params: Object,
    owned: Callable[[list[str]], Awaitable[Collection[str]]],
) -> Object:
    """Return one page of the caller's tasks. A page token is the previous page's last task id."""
    size, after = params.get("pageSize", DEFAULT_PAGE_SIZE), params.get("pageToken")
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise Refusal(RefusalType.INVALID_ARGUMENTS, f"pageSize must be from 1 to {MAX_PAGE_SIZE}.")
    asked = {**without(params, "pageToken"), "pageSize": MAX_PAGE_SIZE}
    seen: set[str] = set()
    rest: list[Object] = []
    for _ in range(MAX_PAGES):
        page = await transport.ask(LIST, asked)
        tasks = {task["id"]: task for task in page.get("tasks", []) if task["id"] not in seen}
        mine = await owned(list(tasks))
        for name in (name for name in tasks if name in mine):
            if len(rest) <= size and (not after or after in seen):
                rest.append(tasks[name])
            seen.add(name)
        if not page.get("nextPageToken"):
            break
        asked["pageToken"] = page["nextPageToken"]
    if after and after not in seen:
        raise Refusal(
            RefusalType.INVALID_ARGUMENTS,
            "The page token is not valid any more. List from the start.",
        )
    token = rest[size - 1]["id"] if len(rest) > size else ""
    return {"tasks": rest[:size], "nextPageToken": token, "pageSize": size, "totalSize": len(seen)}
