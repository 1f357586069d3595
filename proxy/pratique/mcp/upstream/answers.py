"""Validates an upstream's response, and finds the pages, questions and task ids in it."""

from pratique.approvals.prompt import ELICIT
from pratique.core import jsonrpc
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.exchange import Clearance, OwnedId, Question, Result, Unknown, UpstreamError
from pratique.core.jsonrpc import INTERNAL_ERROR, REFUSED, Response, member
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object, lookalike_key
from pratique.mcp import methods

MAX_QUESTIONS = 64

_MEANINGFUL = frozenset(
    {
        "_meta",
        "resultType",
        "inputRequests",
        "content",
        "contents",
        "structuredContent",
        "isError",
        "task",
        "taskId",
    }
)


def invalid(cause: str) -> Unknown:
    return Unknown(cause, RefusalType.INVALID_RESULT)


def answer_from(clearance: Clearance, response: Response) -> Result | UpstreamError:
    body, operation = response.body, clearance.operation
    if response.is_error:
        if body["code"] == REFUSED or "may_have_been_sent" in member(body, "data"):
            # Otherwise the host would mistake the error for a refusal by the proxy.
            body = {"code": INTERNAL_ERROR, "message": body.get("message", "")}
        return UpstreamError(
            body, clearance.offer, questions=tuple(url_elicitations_in(response).values())
        )
    if lookalike_key(body, _MEANINGFUL):
        raise invalid(
            "its result has a key that differs from a known one only by case or Unicode folding"
        )
    may_be_task = operation.method is methods.CALL.method
    if body.get("resultType", "complete") not in (
        ("complete", "task") if may_be_task else ("complete",)
    ):
        raise invalid("its result has a resultType that the request does not allow")
    if operation.method.lists:
        field, id_field = operation.method.lists
        entries = body.get(field)
        if not isinstance(entries, list) or not all(
            isinstance(member(one).get(id_field), str) for one in entries
        ):
            raise invalid(f"its list of {field} is malformed")
        body = {field: entries}  # A cursor or a count would reveal other callers' entries.
    pages = pages_in(operation.name, body) if operation.method is methods.READ.method else ()
    questions = (
        tuple(questions_in(body).values())
        if operation.method.target == "task" or "taskId" in body
        else ()
    )
    return Result(body, clearance.offer, pages, questions, _tasks_in(body) if may_be_task else ())


def pages_in(uri: str, body: Object) -> tuple[Descriptor, ...]:
    """Return the `ui://` pages in a read's result. The host runs them, so each must be pinned."""
    if methods.is_page(uri):
        return (Descriptor(Kind.PAGE, uri, {"contents": body.get("contents")}),)
    contents = body.get("contents")
    inner = (
        [(str(member(one).get("uri")), one) for one in contents]
        if isinstance(contents, list)
        else []
    )
    return tuple(
        Descriptor(Kind.PAGE, name, {"contents": [one]})
        for name, one in inner
        if methods.is_page(name)
    )


def questions_in(body: Object) -> dict[str, Question]:
    requests = body.get("inputRequests") or {}
    if not isinstance(requests, dict) or len(requests) > MAX_QUESTIONS:
        raise invalid(f"its inputRequests are not an object of at most {MAX_QUESTIONS} requests")
    questions = {}
    for key, request in requests.items():
        method = methods.QUESTIONS.get(str(member(request).get("method")))
        if method is None or method.target == "task":
            raise invalid("it asked the host for something that the method table does not have")
        questions[key] = Question(method, member(request, "params"))
    return questions


def url_elicitations_in(response: Response) -> dict[str, Question]:
    """Return the URL elicitations that an error asks the user to complete."""
    if response.code != jsonrpc.URL_ELICITATION_REQUIRED:
        return {}
    visits = member(response.body, "data").get("elicitations")
    if not isinstance(visits, list) or len(visits) > MAX_QUESTIONS:
        raise invalid("its list of elicitations is malformed")
    return {
        f"visit-{index}": Question(ELICIT, member(params)) for index, params in enumerate(visits)
    }


def _tasks_in(body: Object) -> tuple[OwnedId, ...]:
    task_id = (body if body.get("resultType") == "task" else member(body, "task")).get("taskId")
    return (
        (OwnedId("task", task_id),)
        if isinstance(task_id, str) and len(task_id) <= methods.MAX_NAME
        else ()
    )
