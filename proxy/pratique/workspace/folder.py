"""Names the files and folders of a workspace."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def settings_file(self) -> Path:
        return self.root / "pratique.yaml"

    @property
    def policies(self) -> Path:
        return self.root / "policies"

    @property
    def registry(self) -> Path:
        return self.root / "registry"

    def state(self) -> Path:
        """Return the private `.pratique` folder, and create it if it is missing."""
        folder = self.root / ".pratique"
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder
