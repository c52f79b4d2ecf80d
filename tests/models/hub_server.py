"""As much of the Hugging Face hub as its client needs to download a model, on loopback."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests import runs

NAME = "owner/model"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.requests = {}, {}, 0
        self.unlisted = None  # a commit that the API names for every branch, and has no tree for

    def push(self, folder, branch="main"):
        files = runs.files(folder)
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        pattern = rf"(?:/api/models)?/{NAME}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if not (asked := re.fullmatch(pattern, self.path.partition("?")[0])):
            return self._answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        kind, revision, path = asked.groups()
        commit = self.server.branches.get(revision or "main", revision)
        if (files := self.server.commits.get(commit)) is None:
            return self._answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if (kind, commit) == ("tree", self.server.unlisted) or (path and path not in files):
            return self._answer(b"", 404, {})
        if kind == "resolve":
            return self._answer(files[path], 200, {"ETag": hashes[path], "X-Repo-Commit": commit})
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": hashes[n]} for n in files]
        named = self.server.unlisted or commit
        about = {"id": NAME, "sha": named, "siblings": [{"rfilename": name} for name in files]}
        return self._answer(json.dumps(tree if kind == "tree" else about).encode(), 200, {})

    do_HEAD = do_GET

    def _answer(self, body, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass
