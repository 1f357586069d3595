"""Replicas of one workspace.

Each has a folder of its own, with the settings and keys but no policy or registry.
"""

import contextlib
import shutil

from pratique.server.listeners import serving
from pratique.workspace.folder import Workspace
from tests.harness.processes import Served


class Fleet(contextlib.AsyncExitStack):
    """`author` is a `Proxy` whose own server is stopped. Releases are made from its files."""

    def __init__(self, author):
        super().__init__()
        self.author = author
        self.key = author.root.parent / "release.pem"
        self._made = 0

    async def sign_releases(self, **terms):
        public = (await self.author.cli("release", "keygen", self.key)).succeeded().stdout.strip()
        await self.author.stop()
        await self.author.configure(releases={"trusted_keys": [public], **terms})

    async def release(self, *words):
        return await self.author.cli("release", *words, env={"PRATIQUE_RELEASE_KEY": self.key})

    async def create(self):
        return (await self.release("create")).succeeded().stdout.strip()

    async def publish(self):
        digest = await self.create()
        (await self.release("publish", digest)).succeeded()
        return digest

    def folder(self):
        """A store in SQLite is one folder's, so there the author's is used."""
        author = self.author.root
        if "store" not in self.author.settings or "releases" not in self.author.settings:
            return author
        self._made += 1
        root = author.with_name(f"replica-{self._made}")
        Workspace(root.mkdir() or root).state()
        for file in ("pratique.yaml", ".pratique/keys.json"):
            shutil.copy(author / file, root / file)
        return root

    async def replica(self):
        """In this process."""
        return await self.enter_async_context(serving(Workspace(self.folder()), "127.0.0.1", 0, 0))

    async def process(self, *arguments):
        served = await self.enter_async_context(Served(self.folder(), *arguments))
        self.callback(lambda: print(served.output, end=""))  # Shown if the test fails.
        return served
