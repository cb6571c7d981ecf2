"""Enough of the Hugging Face Hub, on this machine, for the real client to download from and upload to."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlparse

REPO = r"(?P<repo>[\w.-]+/[\w.-]+?)(?:\.git)?"


class LoopbackHub(ThreadingHTTPServer):
    """`repos` maps a repo id, model or dataset alike, to its files' bytes by name. A branch is `id@revision`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.private, self.large_files = {}, set(), {}
        self.gated = set()  # only a token in `tokens` reads their files
        self.down = False
        self.silent = None  # part of a path whose requests get no answer, until the client hangs up
        self.tokens = None  # or each token's right, "read" or "write"; both reach the repos of "me" alone
        # Part of a path: the statuses that its next requests get. None passes, and (429, seconds) sets the pause.
        self.faults = {}
        self.requests, self.downloads, self.commits = [], [], []

    def sha(self, repo):
        return hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def refusal(self, repo):
        """The status for a request to write, if it is refused."""
        tokens = self.server.tokens
        if tokens is None or (tokens.get(self.token) == "write" and repo.startswith("me/")):
            return None
        return 403 if self.token in tokens else 401

    def fail(self, status):
        """The message quotes the token, as a careless proxy's might. Any answer of the Hub's tells the rate limit."""
        status, seconds = status if isinstance(status, tuple) else (status, 6 if status == 429 else 250)
        limit = f'"api";r={0 if status == 429 else 499};t={seconds}'
        self.reply(status, b"<html>Sorry</html>", X_Error_Message=f"No luck for {self.token}", RateLimit=limit)

    def handle_request(self):
        hub, path = self.server, urlparse(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        if hub.down:
            return None  # hangs up
        if hub.silent and hub.silent in path:
            return self.rfile.read()
        statuses = next((left for part, left in hub.faults.items() if part in path and left), None)
        if statuses and (status := statuses.pop(0)):
            return self.fail(status)
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path == "/api/validate-yaml":
            return self.reply(200, {})
        if path.startswith("/large-files/"):
            hub.large_files[hashlib.sha256(body).hexdigest()] = body
            return self.reply(200, {})
        match = re.fullmatch(rf"(?:/api/(?:models|datasets)|/datasets)?/{REPO}(?:/([\w-]+)/?([^/]*)/?(.*))?", path)
        is_hidden = match and match["repo"] in hub.private and self.token not in (hub.tokens or [self.token])
        if not match or match["repo"] not in hub.repos or is_hidden:
            return self.reply(404, {}, X_Error_Code="RepoNotFound")
        repo, action, revision, name = (part and unquote(part) for part in match.groups())
        if action in ("branch", "preupload", "info", "commit") and (status := self.refusal(repo)):
            return self.reply(status, {"error": "Refused"})
        if action in ("auth-check", "resolve") and repo in hub.gated and self.token not in (hub.tokens or ()):
            return self.reply(403 if self.token else 401, {}, X_Error_Code="GatedRepo")
        if action == "auth-check":
            return self.reply(200, {})
        if action == "xet-write-token":  # what it leads to is here only to be refused, by `faults`
            return self.reply(200, {"casUrl": f"{hub.url}/xet-store", "exp": 2**32, "accessToken": "xet"})
        if action == "branch":
            hub.repos.setdefault(f"{repo}@{revision}", dict(hub.repos[repo]))
            return self.reply(200, {})
        if action == "info":  # Git LFS: where to put each large file
            upload = {"actions": {"upload": {"href": f"{hub.url}/large-files/new"}}}
            return self.reply(200, {"objects": [wanted | upload for wanted in json.loads(body)["objects"]]})
        for branch in [key for key in hub.repos if key.partition("@")[0] == repo]:
            if (revision or "main") in (branch.partition("@")[2] or "main", hub.sha(branch)):
                return self.answer(branch, action, name, body)
        return self.reply(404, {}, X_Error_Code="RevisionNotFound")

    def create(self, request):
        hub, repo = self.server, f"{request['organization'] or 'me'}/{request['name']}"
        if status := self.refusal(repo):
            return self.reply(status, {"error": "Refused"})
        if repo in hub.repos:
            return self.reply(409, {"url": f"{hub.url}/{repo}"})
        hub.repos[repo] = {}
        if request.get("visibility") == "private" or request.get("private"):  # as newer and older clients ask
            hub.private.add(repo)
        return self.reply(200, {"url": f"{hub.url}/{repo}"})

    def answer(self, branch, action, name, body):
        hub, repo = self.server, branch.partition("@")[0]
        files, sha = hub.repos[branch], hub.sha(branch)
        entries = [{"type": "file", "path": path, "size": len(data), "oid": sha} for path, data in files.items()]
        folders = sorted({str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]})
        entries += [{"type": "directory", "path": folder, "size": 0, "oid": sha} for folder in folders]
        if action in (None, "revision"):
            siblings = [{"rfilename": path} for path in files]
            access = {"private": repo in hub.private, "gated": repo in hub.gated and "manual"}
            return self.reply(200, {"id": repo, "sha": sha, "siblings": siblings, **access})
        if action == "tree" and (not name or name in folders):
            below = [entry for entry in entries if entry["path"].startswith(name and f"{name}/")]
            children = [entry for entry in below if entry["path"].rpartition("/")[0] == name]
            return self.reply(200, below if "recursive=true" in self.path.lower() else children)
        if action == "paths-info":
            return self.reply(200, [entry for entry in entries if entry["path"] in parse_qs(body.decode())["paths"]])
        if action == "resolve" and name in files:
            hub.downloads += [name] * (self.command == "GET")
            return self.reply(200, files[name], X_Repo_Commit=sha, ETag=hashlib.sha1(files[name]).hexdigest())
        if action == "preupload":
            asked = [file["path"] for file in json.loads(body)["files"]]
            modes = [(path, "lfs" if path.endswith((".safetensors", ".onnx")) else "regular") for path in asked]
            return self.reply(200, {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes]})
        if action == "commit":
            return self.commit(branch, body)
        return self.reply(404, {}, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)

    def commit(self, branch, body):
        hub, files = self.server, self.server.repos[branch]
        for kind, value in (json.loads(line).values() for line in body.splitlines()):
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = hub.large_files[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        hub.commits.append(branch)
        sha = hub.sha(branch)
        return self.reply(200, {"commitUrl": f"{hub.url}/{branch.partition('@')[0]}/commit/{sha}", "commitOid": sha})

    do_GET = do_HEAD = do_POST = do_PUT = handle_request
