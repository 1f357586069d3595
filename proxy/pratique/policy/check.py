"""Has OPA check the syntax, types and built-ins of policies before they are used."""

import difflib
import re
from pathlib import Path

from pratique.core.strictjson import MalformedJson, Object, dumps, loads
from pratique.core.text import one_line
from pratique.policy.bundle import broken, bundle_folder, run_opa
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Policies

INPUT_SCHEMA = Path(__file__).with_name("input.schema.json")

# OPA marks most built-ins that use the network, the clock or randomness, but not these. The first
# two fetch a schema's `$ref`, and the others compare a certificate with the clock.
_UNMARKED = {
    "json.match_schema",
    "json.verify_schema",
    "crypto.x509.parse_and_verify_certificates",
    "crypto.x509.parse_and_verify_certificates_with_options",
}
_PARSE_ERROR = re.compile(r"(policies/.*?\.rego):(\d+): rego_parse_error: (.*)")
_PACKAGE = re.compile(r"^[ \t\ufeff]*package\s+pratique(?![\w.\[])", re.MULTILINE)


async def check(opa: Path, policies: Policies) -> None:
    with bundle_folder(policies) as folder:
        _, output = await run_opa(opa, folder, "capabilities", "--current")
        try:
            capabilities = loads(output)
        except MalformedJson:
            raise broken(f"{opa} does not answer as OPA does. Check PRATIQUE_OPA") from None
        builtins = capabilities["builtins"]
        forbidden = _UNMARKED | {
            builtin["name"] for builtin in builtins if builtin.get("nondeterministic")
        }
        permitted = [builtin for builtin in builtins if builtin["name"] not in forbidden]
        (folder / "capabilities.json").write_bytes(
            dumps({**capabilities, "builtins": permitted, "allow_net": []})
        )
        options = ["--format=json", "--capabilities=capabilities.json", f"--schema={INPUT_SCHEMA}"]
        status, output = await run_opa(opa, folder, "check", *options, "--bundle", ".")
    if status:
        raise BrokenWorkspace(*(_problem(error, policies, forbidden) for error in _errors(output)))
    if not any(_PACKAGE.search(source) for source in policies.modules.values()):
        raise broken(
            "no .rego file begins with `package pratique`, which is where the rules are looked for"
        )


def _errors(output: bytes) -> list[Object]:
    try:
        errors: list[Object] = loads(output)["errors"]
    except MalformedJson:
        return [{"message": output.decode(errors="replace").strip()}]
    # If the bundle can't be parsed, OPA puts all its errors into the text of one.
    lines = [
        found
        for error in errors
        if "location" not in error
        for found in _PARSE_ERROR.findall(error["message"])
    ]
    return [
        {"message": cause, "location": {"file": file, "row": int(row)}}
        for file, row, cause in lines
    ] or errors


def _problem(error: Object, policies: Policies, forbidden: set[str]) -> Problem:
    location = error.get("location", {})
    cause = one_line(_cause(error, forbidden), 500)
    if location.get("file") in policies.modules:
        return Problem(location["file"], location.get("row"), cause)
    return Problem("policies", None, cause)


def _cause(error: Object, forbidden: set[str]) -> str:
    message: str = error["message"]
    function = message.removeprefix("undefined function ")
    if function in forbidden:
        return (
            f"{function} is not available: it uses the network, the clock or chance, "
            "and a decision must depend on"
            " input and data alone. The time is in input.time"
        )
    match error.get("details"):
        case {"ref": list(parts), "pos": int(position), "oneOf": list(fields)} if fields:
            names = [str(field) for field in fields]
            close = difflib.get_close_matches(str(parts[position]["value"]), names, n=1)
            advice = (
                f'Did you mean "{close[0]}"?'
                if close
                else f"The fields there are {', '.join(names)}"
            )
            return f"{message}. {advice}"
    return message
