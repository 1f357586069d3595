"""Works out which files a local upstream could take a text to mean."""

import os
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from pratique.net.environment import variables
from pratique.workspace.exposure import container_mounts, given_paths
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

PATH_MAX = 4096

_FILE_URI = re.compile(r"file:(?://[^/]*)?([^?#]*)", re.IGNORECASE)
_HOME = re.compile(r"\A(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_OWN_FOLDER = re.compile(r"\A/proc/(?:self|thread-self)/cwd/")
_DATA_VOLUME = re.compile(r"\A/system/volumes/data(?=/)")


class Locator:
    """Servers differ in how they read a path, so this gives every plausible reading."""

    def __init__(self, upstream: UpstreamSettings, root: Path, host_folder: Path | None) -> None:
        given = given_paths(upstream, root, host_folder) if upstream.command else ()
        self.bases = tuple(dict.fromkeys(str(path) for path in given if not os.path.isfile(path)))
        """The folders from which the upstream may start a relative path."""
        self._mounts = container_mounts(upstream, root, host_folder)
        self._homes = {home := os.path.expanduser("~"), variables().get("HOME", home)}
        with suppress(KeyError, MissingSecret):
            self._homes.add(References(root).expand(upstream.env["HOME"]))

    def readings(self, text: str, bases: Iterable[str]) -> Iterator[str]:
        """Yield the absolute paths that a text may mean. It does not follow links."""
        for spelling in self._spellings(text):
            if spelling.startswith("/"):
                paths = [spelling]
            else:
                paths = [f"{base}/{spelling}" for base in bases]
                if ".." in spelling:  # A child with no folder of its own starts in a temporary one.
                    paths.append(f"{tempfile.gettempdir()}/pratique-/{spelling}")
            for path in paths:
                # Some servers drop `name/..` first, and others follow `name` if it is a link.
                for each in dict.fromkeys((normalised(path), path) if ".." in path else (path,)):
                    yield each
                    yield from self._outside_container(each)

    def _spellings(self, text: str) -> set[str]:
        found = {text, text.strip().strip("\"'")}
        found.update([unquote(uri[1]) for each in found if (uri := _FILE_URI.match(each))])
        if not text.isascii() or "%" in text:
            # The official filesystem server takes the composed and decomposed forms for one name.
            found.update(
                [unicodedata.normalize(form, each) for each in found for form in ("NFC", "NFD")]
            )
        for each in list(found):
            if home := _HOME.match(each):
                found.update(folder + each[home.end() :] for folder in self._homes)
            elif each.startswith("~") and "\0" not in each:
                found.add(os.path.expanduser(each))
            found.add(_OWN_FOLDER.sub("", each))
        # A program that is written in C stops reading at a NUL.
        found.update([each.partition("\0")[0] for each in found])
        # A text that is too long for a path may become one when `name/..` is dropped from it.
        overlong = [each for each in found if len(each) > PATH_MAX]
        found.update(normalised(start + each) for each in overlong for start in ("", "/"))
        return {each for each in found if 0 < len(each) <= PATH_MAX and "\0" not in each}

    def _outside_container(self, path: str) -> Iterator[str]:
        for inside, outside in self._mounts.items():
            if f"{normalised(path)}/".startswith(f"{inside}/"):
                yield outside + normalised(path).removeprefix(inside)


def normalised(path: str) -> str:
    return os.path.normpath(path).replace("//", "/", 1)


def comparable(path: str | Path) -> str:
    """Return a form with a final slash, which is the same however a file system may spell it.

    It ends at a line break, so that a path is not found in the middle of a longer text.
    """
    line = normalised(str(path)).partition("\n")[0]
    folded = unicodedata.normalize("NFC", line).casefold().rstrip("/") + "/"
    # macOS shows the same files below this folder, and not through a link.
    return _DATA_VOLUME.sub("", folded)
