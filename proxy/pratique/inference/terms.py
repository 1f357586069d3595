"""Infers the effect and the labels that a descriptor gets when nobody names them."""

from dataclasses import dataclass

from pratique.core.descriptors import (
    EXTERNAL,
    PRIVATE,
    RESOURCES,
    UNTRUSTED,
    Descriptor,
    Effect,
    Kind,
)
from pratique.inference.effects import UNKNOWN, effect_of
from pratique.inference.labels import labels_of
from pratique.inference.presets import Preset
from pratique.inference.wording import Wording


@dataclass(frozen=True)
class Inferred:
    effect: Effect
    labels: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    """The first explains the effect, and each of the others explains a label."""
    preset: str | None = None


def infer(
    descriptor: Descriptor, preset: Preset | None = None, effect: Effect | None = None
) -> Inferred:
    """`effect` is what a maintainer chose for a tool. The labels are then inferred to suit it."""
    if descriptor.kind is Kind.CARD:
        return Inferred(Effect.WRITE, (EXTERNAL, UNTRUSTED), ("it is somebody else's agent",))
    if descriptor.kind is Kind.PROMPT:
        return Inferred(Effect.READ, (UNTRUSTED,), ("a prompt may quote anything",))
    if descriptor.kind is Kind.TEMPLATE or descriptor.key == RESOURCES:
        return Inferred(Effect.READ, (PRIVATE, UNTRUSTED), ("a resource may hold anything",))
    if descriptor.kind is not Kind.TOOL:
        return Inferred(Effect.READ)
    if preset and descriptor.name in preset.tools:
        reasons = (f"the preset for {preset.name} says so",)
        return Inferred(*preset.tools[descriptor.name], reasons, preset.name)
    tool = Wording.of(descriptor)
    sign = effect_of(tool)
    labels = labels_of(tool, effect or sign.effect)
    if sign is UNKNOWN:
        labels = dict.fromkeys((EXTERNAL, UNTRUSTED), sign.reason) | labels
    explained = (f"{label}, because {labels[label]}" for label in sorted(labels))
    return Inferred(sign.effect, tuple(sorted(labels)), (sign.reason, *explained))
