"""Package registries on this machine's loopback, for pip, npm and cargo. Each package's `greet` says hello."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VERSION = "1.0.0"


class Registry(ThreadingHTTPServer):
    """Serves what has been published, and records what it is asked."""

    def __init__(self, address: str) -> None:
        super().__init__((address, 0), Handler)
        self.host = f"{address}:{self.server_port}"
        self.url = f"http://{self.host}"
        self.files: dict[str, tuple[str, bytes]] = {}
        self.downloads: list[str] = []
        self.logins: list[str] = []

    def publish_wheel(self, name: str) -> str:
        """Adds it to the simple index at `/simple`. Like the two below, it returns the path of the download."""
        info = f"{name}-{VERSION}.dist-info"
        files = {
            f"{name}.py": 'def greet():\n    return "hello"\n',
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        wheel = io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)

        file = f"{name}-{VERSION}-py3-none-any.whl"
        link = f'<a href="/{file}#sha256={hashlib.sha256(wheel.getvalue()).hexdigest()}">{file}</a>'
        self.files[f"/simple/{name}/"] = ("text/html", f"<!DOCTYPE html>{link}".encode())
        return self.add_download(f"/{file}", wheel.getvalue())

    def publish_npm_package(self, name: str) -> str:
        manifest = {"name": name, "version": VERSION}
        package = tarball(
            "package", {"package.json": json.dumps(manifest), "index.js": 'exports.greet = () => "hello";'}
        )
        path = f"/{name}/-/{name}-{VERSION}.tgz"
        digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
        release = {**manifest, "dist": {"tarball": self.url + path, "integrity": f"sha512-{digest}"}}
        self.add_json(f"/{name}", {"name": name, "dist-tags": {"latest": VERSION}, "versions": {VERSION: release}})
        return self.add_download(path, package)

    def publish_crate(self, name: str) -> str:
        """Adds it to the sparse index at `/index/`. The name must have four letters or more."""
        files = {
            "Cargo.toml": f'[package]\nname = "{name}"\nversion = "{VERSION}"\nedition = "2021"\n',
            "src/lib.rs": 'pub fn greet() -> String { "hello".into() }\n',
        }
        crate = tarball(f"{name}-{VERSION}", files)
        entry = {"name": name, "vers": VERSION, "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
        self.add_json("/index/config.json", {"dl": f"{self.url}/crates"})
        self.add_json(f"/index/{name[:2]}/{name[2:4]}/{name}", entry)
        return self.add_download(f"/crates/{name}/{VERSION}/download", crate)

    def add_json(self, path: str, value: object) -> None:
        self.files[path] = ("application/json", json.dumps(value).encode())

    def add_download(self, path: str, content: bytes) -> str:
        self.files[path] = ("application/octet-stream", content)
        return path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Registry

    def do_GET(self) -> None:
        self.server.logins.extend(self.headers.get_all("Authorization", []))
        if self.path not in self.server.files:
            self.send_error(404)
            return
        self.server.downloads.append(self.path)
        kind, content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        # With this, pip writes to its cache too.
        self.send_header("Cache-Control", "max-age=600")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        pass


def tarball(folder: str, files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{path}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@contextmanager
def serve(address: str) -> Iterator[Registry]:
    with Registry(address) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
