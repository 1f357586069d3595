"""Published servers that start without an account, each with a call that stays on the machine.

In a command or an argument, FOLDER stands for a folder of sample files, DATABASE for the URL of a
PostgreSQL database, and PAGE for the URL of a page on loopback.
"""

import re
from dataclasses import dataclass, field

from tests.harness import programs

OFFICIAL = "@modelcontextprotocol/server-"
OLD_SDK = " mcp==1.30.0"
"""Servers that predate version 2 of the SDK get the version that they were written for."""


@dataclass(frozen=True)
class Published:
    package: str
    """It is NAME@VERSION for npm, or requirements for PyPI."""
    command: str
    tool: str
    arguments: dict
    answer: str
    """The tool's result has this text, which shows that the call really worked."""
    env: dict = field(default_factory=dict)

    @property
    def name(self):
        name = re.match(r".[^@=]*", self.package)[0].removeprefix(OFFICIAL)
        return name.removeprefix("@").replace("/", "-")

    def install(self):
        """Return the words that start the server."""
        program, *words = self.command.split()
        env = ["env", *(f"{name}={value}" for name, value in self.env.items())]
        if "==" in self.package:
            return [*env, str(programs.pypi(*self.package.split()) / program), *words]
        script = (programs.npm(self.package) / ".bin" / program).resolve()
        env.append(f"NODE_COMPILE_CACHE={programs.TOOLS / 'node-cache'}")  # It starts faster.
        return [*env, str(programs.conda(programs.NODE) / "node"), str(script), *words]


SUM = "select 6 * 7 as answer"
NOTE = {"path": "FOLDER/note.md"}
THOUGHT = {"thought": "First.", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

# fmt: off
IN_THE_SUITE = [
    Published(f"{OFFICIAL}postgres@0.6.2", "mcp-server-postgres DATABASE",
              "query", {"sql": SUM}, "42"),
    Published(f"{OFFICIAL}filesystem@2026.8.31", "mcp-server-filesystem FOLDER",
              "read_text_file", NOTE, "Milk"),
    Published(f"{OFFICIAL}memory@2026.8.31", "mcp-server-memory",
              "read_graph", {}, "entities", {"MEMORY_FILE_PATH": "FOLDER/memory.jsonl"}),
    Published(f"{OFFICIAL}sequential-thinking@2026.8.31", "mcp-server-sequential-thinking",
              "sequentialthinking", THOUGHT, "thoughtNumber"),
    Published(f"{OFFICIAL}basic-vanillajs@2.0.3", "mcp-server-basic-vanillajs --stdio",
              "get-time", {}, "VARIES"),
    Published("mcp-hello-world@1.1.2", "mcp-hello-world", "add", {"a": 40, "b": 2}, "42"),
    Published("mcp-server-commands@0.5.0", "mcp-server-commands",
              "run_command", {"command": "cat FOLDER/note.md"}, "Milk"),
    Published("mcp-server-git==2026.10.19", "mcp-server-git",
              "git_status", {"repo_path": "FOLDER"}, "note.md"),
    Published("mcp-server-time==2026.10.19", "mcp-server-time", "convert_time", NOON, "+9.0h"),
    Published("mcp-server-sqlite==2025.4.25" + OLD_SDK, "mcp-server-sqlite --db-path FOLDER/a.db",
              "read_query", {"query": SUM}, "42"),
]
OTHERS = [
    Published(f"{OFFICIAL}everything@2026.8.31", "mcp-server-everything",
              "get-sum", {"a": 40, "b": 2}, "42"),
    Published(f"{OFFICIAL}budget-allocator@2.0.3", "mcp-budget-allocator-server --stdio",
              "get-budget-data", {}, "Marketing"),
    Published(f"{OFFICIAL}pdf@2.0.4", "mcp-pdf-server --stdio FOLDER", "list_pdfs", {}, "PDF"),
    Published("time-mcp@1.0.6", "time-mcp", "days_in_month", {"date": "2024-02-01"}, "29"),
    Published("@eslint/mcp@0.3.13", "mcp",
              "lint-files", {"filePaths": ["FOLDER/eslint.config.mjs"]}, "errorCount"),
    Published("@cyanheads/git-mcp-server@2.15.3", "git-mcp-server",
              "git_status", {"path": "FOLDER"}, "note.md", {"MCP_TRANSPORT_TYPE": "stdio"}),
    Published("repomix@1.18.1", "repomix --mcp", "attach_packed_output", NOTE, "outputId"),
    Published("mcp-server-fetch==2026.10.19",
              "mcp-server-fetch --ignore-robots-txt --allow-private-ips",
              "fetch", {"url": "PAGE", "raw": True}, "Milk"),
    Published("mcp-server-calculator==0.2.1", "mcp-server-calculator",
              "calculate", {"expression": "6 * 7"}, "42"),
    Published("mcp-server-duckdb==1.1.0" + OLD_SDK, "mcp-server-duckdb --db-path FOLDER/a.duckdb",
              "query", {"query": SUM}, "42"),
    Published("excel-mcp-server==2.2.2", "excel-mcp-server stdio",
              "create_workbook", {"path": "FOLDER/a.xlsx", "overwrite": True}, "a.xlsx"),
    Published("office-word-mcp-server==1.1.11", "word_mcp_server",
              "create_document", {"filename": "FOLDER/a.docx"}, "created",
              {"FASTMCP_CHECK_FOR_UPDATES": "off"}),
    Published("office-powerpoint-mcp-server==2.0.7" + OLD_SDK, "ppt_mcp_server",
              "create_presentation", {}, "presentation_1"),
    Published("mcp-shell-server==1.1.14", "mcp-shell-server",
              "shell_execute", {"command": ["cat", "note.md"], "directory": "FOLDER"}, "Milk",
              {"ALLOW_COMMANDS": "cat"}),
    Published("code-index-mcp==2.17.1", "code-index-mcp --project-path FOLDER",
              "find_files", {"pattern": "*.md"}, "note.md"),
    Published("mcpdoc==0.0.10" + OLD_SDK, "mcpdoc --urls FOLDER/note.md",
              "fetch_docs", {"url": "FOLDER/note.md"}, "Milk"),
]
# fmt: on


def command(name, folder=""):
    """Return the words that start one of the servers in the suite."""
    [server] = [each for each in IN_THE_SUITE if each.name == name]
    return [word.replace("FOLDER", str(folder)) for word in server.install()]
