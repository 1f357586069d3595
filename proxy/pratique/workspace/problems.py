"""Describes what is wrong with a workspace, with the file and line that a person must fix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Problem:
    file: str
    """The file's path, relative to the workspace."""
    line: int | None
    cause: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.cause}"


class BrokenWorkspace(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(str(problem) for problem in problems))
        self.problems = problems

    @classmethod
    def at(cls, file: str | Path, cause: str, line: int | None = None) -> Self:
        """Return the error for one problem, in a file or in whatever else `file` names."""
        return cls(Problem(str(file), line, cause))
