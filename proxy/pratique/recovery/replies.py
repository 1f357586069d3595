"""What a host is told of a probe or a fallback. It holds nothing of a probe's result."""

from dataclasses import replace

from msgspec import structs

from pratique.core.exchange import Outcome, Result
from pratique.core.jsonrpc import with_meta
from pratique.core.refusals import Refusal, RefusalType
from pratique.recovery.conditions import ProbeOutcome
from pratique.recovery.inquiry import Conclusion

ANSWERED_BY = "pratique/answered-by"
VERIFIED = "pratique/verified"
STILL_RUNNING = Conclusion(ProbeOutcome.UNKNOWN, [], "it is still running")

_CONCLUDED = {
    ProbeOutcome.HAPPENED: (
        RefusalType.HAPPENED,
        "The call's answer was lost, but a check shows that it took effect. Do not repeat it.",
    ),
    ProbeOutcome.DID_NOT_HAPPEN: (
        RefusalType.DID_NOT_HAPPEN,
        "The call got no answer, and a check shows that it had no effect. You may repeat it.",
    ),
}
_CONTRADICTED = "[pratique] The tool reported success, but a check found no sign of its effect."


def of_unknown(refusal: Refusal, conclusion: Conclusion | None) -> Refusal:
    """Return what stands in for `outcome-unknown` once a probe has looked."""
    if conclusion is None:
        return refusal
    unsure = f"{refusal.message} A check could not tell, because {conclusion.reason}."
    kind, message = _CONCLUDED.get(conclusion.found, (refusal.type, unsure))
    details = {**refusal.details, "probes": conclusion.probes}
    return replace(refusal, type=kind, message=message, details=details)


def verified(result: Result, conclusion: Conclusion | None) -> Result:
    if conclusion is None:
        return result
    body = with_meta(result.body, {VERIFIED: conclusion.found.value})
    if conclusion.found is ProbeOutcome.DID_NOT_HAPPEN and isinstance(body.get("content"), list):
        body = {**body, "content": [*body["content"], {"type": "text", "text": _CONTRADICTED}]}
    return structs.replace(result, body=body)


def from_fallback(outcome: Outcome, name: str, primary: str) -> Outcome:
    if not isinstance(outcome, Refusal):
        return structs.replace(outcome, given_by=outcome.given_by or name)
    tried = f"so its fallback {name} was tried"
    how = tried if outcome.sent else f"and this call was not sent to its fallback {name}"
    message = f"{primary} is unavailable, {how}. {outcome.message}"
    return replace(outcome, message=message, details={**outcome.details, "fallback": name})


def with_answerer(outcome: Outcome, addressed: str) -> Outcome:
    """Name the upstream whose result this is, if the host called another."""
    if not isinstance(outcome, Result) or outcome.given_by in (None, addressed):
        return outcome
    return structs.replace(outcome, body=with_meta(outcome.body, {ANSWERED_BY: outcome.given_by}))
