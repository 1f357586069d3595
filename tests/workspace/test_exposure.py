import pytest

from pratique.mcp.upstream.confinement import exposure_warnings
from pratique.workspace.settings import Settings


def warnings(folder, *arguments, **fields):
    command = [
        "server",
        *(argument.replace("PARENT", str(folder.root.parent)) for argument in arguments),
    ]
    settings = Settings(
        version=1, upstreams={"files": {"command": command, "confine": False, **fields}}
    )
    return exposure_warnings(folder, settings)


@pytest.mark.parametrize(
    "argument",
    [
        "PARENT",
        "/",
        "${workspace}",
        "--root=PARENT",
        "PARENT:/data:ro",
        "~",
        "${env:HOME}",
        "PARENT/link",
    ],
)
def test_folder_that_contains_the_workspace_is_warned_of(folder, monkeypatch, argument):
    monkeypatch.setenv("HOME", str(folder.root.parent))
    (folder.root.parent / "link").symlink_to(folder.root)

    [warning] = warnings(folder, argument)
    assert warning.startswith("files is given")
    assert warning.endswith("It is not confined, because it has confine: false.")


def test_other_ways_in_are_warned_of(folder):
    assert warnings(folder, "${workspace}/policies")
    assert warnings(folder, cwd="${workspace}")
    assert warnings(folder, "..", cwd="data")
    assert warnings(folder, env={"ROOT": "${workspace}"})


@pytest.mark.parametrize(
    "argument", ["PARENT/work", "${workspace}/data", ".", "https://a/", "${env:NOT_SET}", ""]
)
def test_harmless_argument_is_not_warned_of(folder, monkeypatch, argument):
    monkeypatch.chdir(folder.root)
    assert warnings(folder, argument) == []
