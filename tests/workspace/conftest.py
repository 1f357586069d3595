import pytest

from pratique.workspace.folder import Workspace


@pytest.fixture
def folder(tmp_path):
    """The smallest sound workspace."""
    workspace = Workspace(tmp_path / "workspace")
    workspace.policies.mkdir(parents=True)
    workspace.registry.mkdir()
    workspace.settings_file.write_text("version: 1\nupstreams:\n  git:\n    command: [server]\n")
    (workspace.policies / "main.rego").write_text("package pratique\n\nallow := true\n")
    return workspace
