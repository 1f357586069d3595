"""A package registry on loopback that speaks to npm and uv, and misbehaves on demand."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Published:
    name: str
    version: str
    file: str
    content: bytes
    """What a download gets."""
    announced: bytes
    """The bytes whose hash the registry gives."""
    manifest: dict
    time: str


class PackageRegistry:
    def __init__(self):
        self.published = {}
        self.requests = []
        self.has_dates = True
        self.has_integrity = True
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.requests.append(self.path)
                kind, body = registry._answer(*self.path.strip("/").split("/"))
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "max-age=0")
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def npm(self, name, version, files, *, keeps_hash=False, **manifest):
        manifest = {"name": name, "version": version, **manifest}
        files = {"package.json": json.dumps(manifest), **files}
        content = _tarball("package", files)
        self._add(name, version, f"{name}-{version}.tgz", content, manifest, keeps_hash)

    def wheel(self, name, version, code, *, metadata="", keeps_hash=False):
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}/__init__.py": code,
            f"{info}/METADATA": _metadata(name, version) + metadata,
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            for each, text in files.items():
                wheel.writestr(each, text)
        file = f"{name}-{version}-py3-none-any.whl"
        self._add(name, version, file, content.getvalue(), {}, keeps_hash)

    def sdist(self, name, version, backend):
        """Publish a source distribution, whose `backend` runs when it is built."""
        project = '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n'
        content = _tarball(f"{name}-{version}", {"pyproject.toml": project, "b.py": backend})
        self._add(name, version, f"{name}-{version}.tar.gz", content, {}, False)

    def _add(self, name, version, file, content, manifest, keeps_hash):
        """Publish a version. One that replaces another keeps its date."""
        key = "npm" if manifest else "simple", name, version
        old = self.published.get(key)
        time = old.time if old else datetime.now(UTC).isoformat()[:23] + "Z"
        announced = old.announced if keeps_hash else content
        self.published[key] = Published(name, version, file, content, announced, manifest, time)

    def _answer(self, section, name="", *_):
        if section == "files":
            found = (each.content for each in self.published.values() if each.file == name)
            return "application/octet-stream", next(found, b"")
        versions = [each for key, each in self.published.items() if key[:2] == (section, name)]
        if not versions:
            return "text/plain", b""
        if section == "npm":
            return "application/json", json.dumps(self._packument(versions)).encode()
        return "application/vnd.pypi.simple.v1+json", json.dumps(self._project(versions)).encode()

    def _packument(self, versions):
        def dist(each):
            digest = base64.b64encode(hashlib.sha512(each.announced).digest()).decode()
            return {
                "tarball": f"{self.url}/files/{each.file}",
                "shasum": hashlib.sha1(each.announced).hexdigest(),
                **({"integrity": f"sha512-{digest}"} if self.has_integrity else {}),
            }

        return {
            "name": versions[0].name,
            "dist-tags": {"latest": versions[-1].version},
            "versions": {each.version: {**each.manifest, "dist": dist(each)} for each in versions},
            **({"time": {each.version: each.time for each in versions}} if self.has_dates else {}),
        }

    def _project(self, versions):
        files = [
            {
                "filename": each.file,
                "url": f"{self.url}/files/{each.file}",
                "hashes": {"sha256": hashlib.sha256(each.announced).hexdigest()},
                **({"upload-time": each.time} if self.has_dates else {}),
            }
            for each in versions
        ]
        return {"meta": {"api-version": "1.0"}, "name": versions[0].name, "files": files}


def _metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"


def _tarball(folder, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()
