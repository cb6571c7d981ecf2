"""Enough of the Hugging Face Hub, on this machine, for the real client to download from and upload to."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"


class LoopbackHub(ThreadingHTTPServer):
    """`repos` maps a repo id, model or dataset alike, to its files' bytes by name. A branch is `id@revision`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.down = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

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

    def handle_request(self):
        hub, path = self.server, urlparse(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if hub.down:
            return None  # hangs up
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            hub.repos.setdefault(repo, {})
            return self.reply(200, {"url": f"{hub.url}/{repo}"})
        if path == "/api/validate-yaml":
            return self.reply(200, {})
        match = re.fullmatch(rf"(?:/api/(?:models|datasets)|/datasets)?/{REPO}(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        if not match or match["repo"] not in hub.repos:
            return self.reply(404, {}, X_Error_Code="RepoNotFound")
        repo, action, revision, name = (part and unquote(part) for part in match.groups())
        branches = [key for key in hub.repos if key.startswith(f"{repo}@")]
        branch = next((key for key in branches if revision in (key.partition("@")[2], hub.sha(key))), repo)
        return self.answer(branch, action, name, body)

    def answer(self, repo, action, name, body):
        hub = self.server
        files, sha = hub.repos[repo], hub.sha(repo)
        entries = [{"type": "file", "path": path, "size": len(data), "oid": sha} for path, data in files.items()]
        if action in (None, "revision"):
            return self.reply(200, {"id": repo, "sha": sha, "siblings": [{"rfilename": path} for path in files]})
        if action == "tree" and not name:
            return self.reply(200, entries)
        if action == "paths-info":
            return self.reply(200, [entry for entry in entries if entry["path"] in unquote(body.decode())])
        if action == "resolve" and name in files:
            return self.reply(200, files[name], X_Repo_Commit=sha, ETag=hashlib.sha1(files[name]).hexdigest())
        if action == "preupload":
            modes = [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self.reply(200, {"files": modes})
        if action == "commit":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            return self.reply(200, {"commitUrl": f"{hub.url}/{repo}/commit/{sha}", "commitOid": hub.sha(repo)})
        return self.reply(404, {}, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)

    do_GET = do_HEAD = do_POST = handle_request
