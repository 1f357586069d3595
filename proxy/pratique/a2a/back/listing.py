"""`ListTasks`. The agent's counts and page tokens speak of every caller's tasks, so the proxy makes its own."""

from collections.abc import Awaitable, Callable, Collection

from pratique.a2a.back.wire import Wire
from pratique.a2a.methods import LIST
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object

USUAL_PAGE = 50
LARGEST_PAGE = 100
MOST_PAGES = 100


async def list_tasks(wire: Wire, params: Object, owned: Callable[[list[str]], Awaitable[Collection[str]]]) -> Object:
    """A page token is the id of the last task on the page before."""
    size, after = params.get("pageSize", USUAL_PAGE), params.get("pageToken")
    if not 1 <= size <= LARGEST_PAGE:
        raise Refusal(RefusalType.INVALID_ARGUMENTS, f"pageSize must be from 1 to {LARGEST_PAGE}.")
    asked = {**without(params, "pageToken"), "pageSize": LARGEST_PAGE}
    seen: set[str] = set()
    rest: list[Object] = []
    for _ in range(MOST_PAGES):
        page = await wire.ask(LIST, asked)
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
        raise Refusal(RefusalType.INVALID_ARGUMENTS, "The page token is not valid any more. List from the start.")
    token = rest[size - 1]["id"] if len(rest) > size else ""
    return {"tasks": rest[:size], "nextPageToken": token, "pageSize": size, "totalSize": len(seen)}
