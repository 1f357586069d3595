"""Commands are listed from a table, and each is imported only when it is run."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from pratique.cli.app import COMMANDS, app


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_loads_with_its_help(name):
    result = CliRunner().invoke(app, [name, "--help"])
    assert result.exit_code == 0
    assert COMMANDS[name][1] in " ".join(result.stdout.split())
    assert "--workspace" in result.stdout or "Commands:" in result.stdout


@pytest.mark.parametrize("words", [[], ["add"], ["log"], ["log", "show"]])
def test_the_short_option_prints_the_same_help(words):
    short, long = (CliRunner().invoke(app, [*words, option]) for option in ("-h", "--help"))
    assert (short.exit_code, short.stdout) == (0, long.stdout)


def test_a_misspelt_command_gets_a_suggestion():
    result = CliRunner().invoke(app, ["aprove"])
    assert result.exit_code == 2
    assert "Did you mean 'approve'" in result.output


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_import_no_command(option):
    command = [sys.executable, "-X", "importtime", "-m", "pratique", option]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pratique.cli.app" in imported
    for slow in ("pratique.cli.commands", "pydantic", "sqlalchemy", "aiohttp"):
        assert slow not in imported
