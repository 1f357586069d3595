import os

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, so that no test touches the files of a real host. OPA stays cached."""
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    )
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    moving = ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"]
    for name in [*moving, "GEMINI_CLI_HOME", "PRATIQUE_KEYS", "npm_config_cache"]:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "home").mkdir()
    return tmp_path / "home"
