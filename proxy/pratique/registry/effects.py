"""Chooses the effect that a descriptor is given when nobody names one."""

from pratique.core.descriptors import Descriptor, Effect, Kind, Pin

_RISING = list(Effect)


def hinted_effect(descriptor: Descriptor) -> Effect:
    """Return the effect that the upstream claims. In MCP, a tool without hints may destroy."""
    if descriptor.kind is Kind.CARD:
        return Effect.WRITE  # A card has no hints.
    if descriptor.kind is not Kind.TOOL:
        return Effect.READ
    hints = descriptor.body.get("annotations")
    if not isinstance(hints, dict):
        return Effect.IRREVERSIBLE
    if hints.get("readOnlyHint") is True:
        return Effect.READ
    return Effect.WRITE if hints.get("destructiveHint") is False else Effect.IRREVERSIBLE


def suggested_effect(descriptor: Descriptor, pin: Pin | None) -> Effect:
    """Return the effect to propose, which is never lower than the pin's.

    A maintainer's choice stands until the hints are worse than any that the maintainer saw.
    """
    hinted = hinted_effect(descriptor)
    if pin is None:
        return hinted
    seen = [hinted_effect(form.descriptor) for form in pin.forms.values()]
    if seen and highest(hinted, *seen) in seen:
        return pin.effect
    return highest(hinted, pin.effect)


def highest(*effects: Effect) -> Effect:
    return max(effects, key=_RISING.index)
