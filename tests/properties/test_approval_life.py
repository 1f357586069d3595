"""Any order of holding, answering and repeating calls, against a model of docs/effects.md."""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pratique.approvals.authority import Person
from pratique.core.errors import UsageError
from pratique.manage.access import approvals
from tests.harness.host import ASKABLE

MINUTE = 60
EXPIRY = 25 * MINUTE
ALLOWANCE = 10 * MINUTE
CALLS = st.sampled_from("ab")
RECENT = st.integers(0, 2)
"""Which of the newest approvals a person answers. Some of those have been used, or have expired."""


@dataclass
class Request:
    id: str
    call: str
    expires_at: float
    state: str = "pending"


@dataclass
class Model:
    """What the manual promises for two calls of one tool by one caller."""

    now: float = 0
    requests: list[Request] = field(default_factory=list)
    allowance: tuple[Request | None, float] = (None, 0)
    runs: list[str] = field(default_factory=list)

    def state_of(self, request):
        return request.state if self.now < request.expires_at else "expired"

    def open_request(self, call):
        return next(
            (
                r
                for r in self.requests
                if r.call == call and self.state_of(r) not in ("used", "expired")
            ),
            None,
        )

    def attempt(self, call):
        """The refusal that the host gets, or None if the call runs."""
        request = self.open_request(call)
        if request and request.state == "denied":
            return "denied"
        if self.now >= self.allowance[1] and not (request and request.state == "granted"):
            return "approval-pending"
        if request:
            request.state = "used"
        self.runs.append(call)
        return None

    def grant(self, request, seconds):
        if self.state_of(request) != "pending":
            return False
        request.state = "granted"
        if seconds:
            self.allowance = request, self.now + seconds
        return True

    def deny(self, request):
        ends_allowance = self.allowance[0] is request and self.now < self.allowance[1]
        if ends_allowance:
            self.allowance = None, 0
        if self.state_of(request) in ("used", "expired"):
            return ends_allowance
        request.state = "denied"
        return True

    def lift(self, request):
        if self.state_of(request) != "denied":
            return False
        request.state = "pending"
        return True


class People(RuleBasedStateMachine):
    """Hypothesis runs this on a thread, and each step is done in the proxy's event loop."""

    serial = itertools.count()

    def __init__(self, proxy, calendar, clock, loop):
        super().__init__()
        self.proxy, self.calendar, self.clock, self.loop = proxy, calendar, clock, loop
        self.model = Model()
        self.prompts = []
        self.has_restarted = False
        self.prefix = f"{next(self.serial)}-"
        clock.ahead += 2 * EXPIRY
        self.host = self.do(proxy.host("calendar", capabilities=ASKABLE))

    def do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def teardown(self):
        self.do(self.host.close())

    def params(self, call):
        return {"name": "delete_event", "arguments": {"title": self.prefix + call}}

    def note_request(self, call):
        """A call that is held has one open request, and is given a new one only if it has none."""
        listed = self.do(self.proxy.server.runtime.services.approvals.listed("pending"))
        [found] = [
            each.id
            for each in listed
            if each.request["arguments"] == self.params(call)["arguments"]
        ]
        if not self.model.open_request(call):
            assert found not in [request.id for request in self.model.requests]
            self.model.requests.append(Request(found, call, self.model.now + EXPIRY))
        assert self.model.open_request(call).id == found
        return self.model.open_request(call)

    def check_attempt(self, call, reply):
        assert reply.refusal == self.model.attempt(call)
        if reply.refusal == "approval-pending":
            self.note_request(call)

    @rule(call=CALLS)
    def repeat(self, call):
        """A host that can't be asked makes the call."""
        self.check_attempt(
            call, self.do(self.proxy.call("calendar", "delete_event", title=self.prefix + call))
        )

    @rule(call=CALLS)
    def hold(self, call):
        """A host makes the call, and leaves its prompt open."""
        reply = self.do(self.host.round("tools/call", self.params(call)))
        if reply.result["resultType"] == "input_required":
            assert self.model.attempt(call) == "approval-pending"
            self.prompts.append((self.note_request(call), reply.result))
        else:
            assert reply.refusal != "approval-pending"
            self.check_attempt(call, reply)

    def answer_prompt(self, which, answer):
        request, asked = self.prompts.pop(which % len(self.prompts))
        retry = {
            "requestState": asked["requestState"],
            "inputResponses": dict.fromkeys(asked["inputRequests"], answer),
        }
        return request, self.do(self.host.round("tools/call", self.params(request.call) | retry))

    @precondition(lambda self: self.prompts)
    @rule(which=RECENT, allow=st.booleans())
    def accept(self, which, allow):
        content = {"allow_for": "10 minutes" if allow else "this call only"}
        request, reply = self.answer_prompt(which, {"action": "accept", "content": content})
        self.model.grant(request, allow and ALLOWANCE)
        self.check_attempt(request.call, reply)

    @precondition(lambda self: self.prompts)
    @rule(which=RECENT)
    def decline(self, which):
        request, reply = self.answer_prompt(which, {"action": "decline"})
        self.model.deny(request)
        assert reply.refusal == "denied"

    def manage(self, act, which, *more):
        request = self.model.requests[-1 - which % len(self.model.requests)]
        succeeded = False
        with contextlib.suppress(UsageError):
            self.do(
                getattr(approvals, act)(
                    self.proxy.server.runtime.services, request.id, Person("ada"), *more
                )
            )
            succeeded = True
        assert succeeded == getattr(self.model, act)(request, *more)

    @precondition(lambda self: self.model.requests)
    @rule(which=RECENT)
    def grant(self, which):
        self.manage("grant", which, None)

    @precondition(lambda self: self.model.requests)
    @rule(which=RECENT)
    def allow(self, which):
        self.manage("grant", which, ALLOWANCE)

    @precondition(lambda self: self.model.requests)
    @rule(which=RECENT)
    def deny(self, which):
        self.manage("deny", which)

    @precondition(lambda self: self.model.requests)
    @rule(which=RECENT)
    def lift(self, which):
        self.manage("lift", which)

    @precondition(lambda self: self.model.requests)
    @rule(minutes=st.sampled_from([7, 14, 28]))
    def expire(self, minutes):
        """No sum of these is within minutes of a lifetime, so the test's speed is no matter."""
        self.model.now += minutes * MINUTE
        self.clock.ahead += minutes * MINUTE

    @precondition(lambda self: self.model.requests and not self.has_restarted)
    @rule()
    def restart(self):
        """Once in each example, because it takes as long as all the other steps together."""
        self.has_restarted = True
        self.prompts.clear()
        self.do(self.proxy.restart())

    @invariant()
    def exactly_the_permitted_calls_have_run(self):
        titles = [call.arguments["title"] for call in self.calendar.calls]
        assert [title for title in titles if title.startswith(self.prefix)] == [
            self.prefix + c for c in self.model.runs
        ]


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_every_order_of_answers_has_the_documented_effect(
    either_store, proxy, calendar, monkeypatch
):
    clock = SimpleNamespace(
        ahead=0, monotonic=time.monotonic, time=lambda: time.time() + clock.ahead
    )
    approving = ("approvals.service", "approvals.allowances", "approvals.check")
    for module in (*approving, "store.approvals", "store.withdrawals"):
        monkeypatch.setattr(f"pratique.{module}.time", clock)
    monkeypatch.setattr("pratique.core.cache.FRESH_FOR", 0.001)
    await proxy.configure(approvals={"wait": "0s", "expiry": f"{EXPIRY}s"})
    await proxy.approve("calendar")
    loop = asyncio.get_running_loop()

    await asyncio.to_thread(
        run_state_machine_as_test,
        lambda: People(proxy, calendar, clock, loop),
        settings=settings(
            max_examples=max(settings().max_examples // 5, 40), stateful_step_count=25
        ),
    )
