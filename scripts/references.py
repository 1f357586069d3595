"""Write the generated tables in docs/ and the settings' schema.

With --check, only say whether they are up to date.
"""

import json
import re
import sys
import typing
from pathlib import Path

from pydantic import BaseModel

from pratique.core.refusals import RefusalType
from pratique.mcp import methods
from pratique.mcp.features import FEATURES
from pratique.workspace.quantities import format_duration, parse_duration, parse_size
from pratique.workspace.section import SCHEMA, Section
from scripts.settings_schema import settings_schema

# Reading attribute docstrings would slow every start of the proxy, so only this script does it.
# The setting must be on before any section is defined.
Section.model_config["use_attribute_docstrings"] = True

from pratique.console.api import ENDPOINTS  # noqa: E402
from pratique.policy.check import INPUT_SCHEMA  # noqa: E402
from pratique.workspace import access, probes, settings, toolsets  # noqa: E402

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
SECTIONS = {
    name: value
    for name, value in (vars(settings) | vars(access) | vars(probes) | vars(toolsets)).items()
    if isinstance(value, type) and issubclass(value, Section) and value is not Section
}


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(
        "| " + " | ".join(" ".join(str(cell).split()) for cell in line) + " |\n" for line in lines
    )


def default_of(field):
    parsers = {getattr(each, "func", None) for each in field.metadata}
    default = field.default
    if field.is_required():
        return "required"
    if isinstance(default, BaseModel) or default in (None, (), {}, ""):
        return ""
    if parse_duration in parsers:
        return f"`{format_duration(default)}`"
    if parse_size in parsers:
        return f"`{default >> 20}MiB`"
    return f"`{', '.join(default) if isinstance(default, tuple) else str(default).lower()}`"


def section(name):
    rows = []
    model = SECTIONS[name]
    for key, field in model.model_fields.items():
        if key not in model.__annotations__:
            continue
        values = typing.get_args(field.annotation)
        fixed = values if field.is_required() and key in ("type", "version") else ()
        fixed = fixed if len(fixed) == 1 else ()
        assert fixed or field.description, f"{name}.{key} has no docstring"
        rows.append(
            [f"`{key}`", default_of(field), f"`{fixed[0]}`" if fixed else field.description]
        )
    return table(["Key", "Default", "Meaning"], rows)


def refusals():
    rows = [
        [f"`{each.slug}`", "yes" if each.retry else "no", each.status, each.meaning]
        for each in RefusalType
    ]
    return table(["Type", "Retry", "Status", "Meaning"], rows)


def policy_input():
    def rows(schema, path):
        for name, inner in schema.get("properties", {}).items():
            if "properties" in inner and name != "actor":
                yield from rows(inner, f"{path}{name}.")
                continue
            kinds = inner.get("type") or [one["type"] for one in inner["anyOf"]]
            kinds = ", ".join(f"`{one}`" for one in inner["enum"]) if "enum" in inner else kinds
            yield [
                f"`{path}{name}`",
                kinds if isinstance(kinds, str) else " or ".join(kinds),
                inner["description"],
            ]

    return table(["Field", "Values", "Meaning"], rows(json.loads(INPUT_SCHEMA.read_text()), ""))


def mcp_methods():
    rows = [
        *methods.REQUESTS.values(),
        methods.SUBSCRIBE,
        methods.FOLLOW_TASK,
        methods.ROOTS_CHANGED,
    ]
    found = [(row.method, "host") for row in rows] + [
        (method, "upstream") for method in methods.QUESTIONS.values()
    ]
    cells = [
        [f"`{m.name}`", by, f"`{m.target}`", "the pin's" if m.invokes else f"`{m.effect}`"]
        for m, by in found
    ]
    return table(["`input.method`", "Asked by", "`target.kind`", "`target.effect`"], cells)


def features():
    pairs = [("2026-07-28", "2026-07-28"), ("2025-11-25", "2025-11-25")]
    pairs += [
        ("2025-11-25", "2026-07-28"),
        ("2026-07-28", "2025-11-25"),
        ("2024-11-05", "2025-11-25"),
    ]
    rows = []
    for name, rule in FEATURES.items():
        supports = [rule(*pair) for pair in pairs]
        reasons = dict.fromkeys(
            one.reason for one in supports if one.reason and "does not have it" not in one.reason
        )
        rows.append([f"`{name}`", *(one.level for one in supports), "; ".join(reasons)])
    return table(["Feature", *(f"{host} to {upstream}" for host, upstream in pairs), "Why"], rows)


def management_api():
    rows = [
        [f"`{each.method} {each.path}`", each.role.name.lower(), each.answer.__doc__]
        for each in ENDPOINTS
    ]
    return table(["Request", "Role", "Answer"], rows)


def generate(match):
    name, *arguments = match[2].split()
    return match[1] + globals()[name](*arguments) + match[3]


def main():
    stale = {}
    for page in DOCS.glob("*.md"):
        if (fresh := BLOCK.sub(generate, page.read_text())) != page.read_text():
            stale[page] = fresh
    if (fresh := settings_schema(settings.Settings)) != SCHEMA.read_text():
        stale[SCHEMA] = fresh
    documented = set(
        re.findall(
            r"generated: section (\w+)", "".join(page.read_text() for page in DOCS.glob("*.md"))
        )
    )
    if missing := SECTIONS.keys() - documented:
        raise SystemExit(f"No page has a table for these settings: {', '.join(sorted(missing))}")
    if stale and "--check" in sys.argv:
        names = ", ".join(page.name for page in stale)
        raise SystemExit(f"Out of date: {names}. Run: .venv/bin/python -m scripts.references")
    for page, fresh in stale.items():
        page.write_text(fresh)


if __name__ == "__main__":
    main()
