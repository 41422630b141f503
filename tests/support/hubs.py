"""Hugging Face and ModelScope on loopback, with the habits that their clients trip over.

with HuggingFaceServer({"config.json": b"{}"}) as hub:   # any OWNER/NAME but missing/repo
    environment = {**os.environ, **hub.environment}
"""

import hashlib
from urllib.parse import quote, urlencode

from tests.support.loopback import FileServer, Reply, Request, json_reply

LARGE_FROM_BYTES = 100_000


class _Cdn(FileServer):
    """Another host, where large files are behind signed links."""

    def __init__(self, hub: "_Hub") -> None:
        super().__init__()
        self._hub, self.requests, self.faults = hub, hub.requests, hub.faults

    def answer(self, request: Request) -> Reply:
        if request.query["Signature"] != f"signed-{self._hub.link_generation}":
            return Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        _, commit, name = request.path.split("/", 2)
        return self._hub.content(request, name, self._hub.commits[commit][name], {})


class _Hub(FileServer):
    branch: str

    def __init__(self, files: dict[str, bytes] | None = None) -> None:
        super().__init__()
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.token: str | None = None
        """If set, it is needed."""
        self.link_generation = 0
        """Raise it to make all signed links expire."""
        self.cdn = _Cdn(self)
        self.push(files or {})

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_) -> None:
        self.cdn.__exit__()
        super().__exit__()

    def push(self, files: dict[str, bytes]) -> str:
        commit = hashlib.sha1(f"commit {len(self.commits)}".encode()).hexdigest()
        self.files = self.commits[commit] = dict(files)
        self.refs[self.branch] = commit
        return commit

    def commit_of(self, revision: str) -> str | None:
        by_digits = (commit for commit in self.commits if len(revision) >= 8 and commit.startswith(revision))
        return self.refs.get(revision) or next(by_digits, None)

    def download(self, request: Request, commit: str, name: str) -> Reply:
        data = self.commits[commit][name]
        if len(data) < LARGE_FROM_BYTES:
            return self.content(request, name, data, {})
        link = f"{self.cdn.url}/{commit}/{quote(name)}?Signature=signed-{self.link_generation}"
        return Reply(302, headers={"Location": link})


class HuggingFaceServer(_Hub):
    """Like a mirror, it leaves the link to the next page pointing at another host."""

    branch = "main"
    page_size = 1000
    gated = False
    lists_commits = True

    @property
    def environment(self) -> dict[str, str]:
        return {"HF_ENDPOINT": self.url}

    def answer(self, request: Request) -> Reply:
        known = request.headers.get("Authorization") == f"Bearer {self.token}"
        if "/missing/repo/" in request.path or (self.token and not known and not self.gated):
            return self._error(401, "RepoNotFound")
        parts = request.path.removeprefix("/datasets").split("/")
        if parts[1] == "api":
            call, revision = parts[5], "/".join(parts[6:])
            if call == "tree" and revision in self.commits and not self.lists_commits:
                return Reply(404)
            if not (commit := self.commit_of(revision)):
                return self._error(404, "RevisionNotFound")
            return json_reply({"sha": commit}) if call == "revision" else self._tree(request, commit)
        commit, name = self.commit_of(parts[4]), "/".join(parts[5:])
        if self.gated and not known:
            return self._error(401, "GatedRepo")
        if name not in self.commits.get(commit, {}):
            return self._error(404, "EntryNotFound")
        return self.download(request, commit, name)

    def _tree(self, request: Request, commit: str) -> Reply:
        files, start = self.commits[commit], int(request.query.get("cursor", 0))
        items = [{"type": "directory", "path": path, "size": 0, "oid": "0" * 40} for path in _folders(files)]
        for path, data in files.items():
            item = {"type": "file", "path": path, "size": len(data)}
            item["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            if len(data) >= LARGE_FROM_BYTES:
                item |= {"oid": "1" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}}
            items.append(item)
        reply = json_reply(items[start : start + self.page_size])
        if start + self.page_size < len(items):
            query = urlencode({"recursive": "true", "cursor": start + self.page_size})
            reply.headers["Link"] = f'<{self.cdn.url}{request.path}?{query}>; rel="next"'
        return reply

    def _error(self, status: int, code: str) -> Reply:
        return json_reply({"error": code}, status, X_Error_Code=code)


class ModelScopeServer(_Hub):
    branch = "master"
    largest_page = 100
    lists_commits = True

    @property
    def environment(self) -> dict[str, str]:
        return {"MODELSCOPE_DOMAIN": self.url}

    def answer(self, request: Request) -> Reply:
        query, commit = request.query, self.commit_of(request.query["Revision"])
        absent = json_reply(
            {"Code": 10010205001, "Message": "获取失败 record not found", "Success": False}, 404
        )
        known = request.headers.get("Cookie") == f"m_session_id={self.token}"
        if "/missing/repo/" in request.path or (self.token and not known):
            return absent
        if request.path.endswith("/repo"):
            found = query["FilePath"] in self.commits.get(commit, {})
            return self.download(request, commit, query["FilePath"]) if found else absent
        if not commit or not (self.lists_commits or query["Revision"] in self.refs):
            return json_reply({"Code": 200, "Success": True, "Data": {"Files": None}})
        items, extra = self._items(commit, query), {}
        if "/datasets/" in request.path:
            size, extra = min(int(query["PageSize"]), self.largest_page), {"TotalCount": len(items)}
            items = items[(int(query["PageNumber"]) - 1) * size :][:size]
        data = {"Files": items[:3000], "LatestCommitter": {"Id": "", "ShortId": commit[:8]}}
        return json_reply({"Code": 200, "Success": True, "Data": data, **extra})

    def _items(self, commit: str, query: dict[str, str]) -> list[dict]:
        files, root = self.commits[commit], f"{query['Root']}/" if query.get("Root") else ""
        items = []
        for path in sorted([*files, *_folders(files)]):
            if path.startswith(root) and (query.get("Recursive") == "True" or "/" not in path[len(root) :]):
                data = files.get(path)
                changed = next(c for c, old in self.commits.items() if old.get(path) == data)
                item = {"Path": path, "Type": "tree", "Size": 0, "Sha256": "", "Revision": changed}
                if data is not None:
                    item |= {"Type": "blob", "Size": len(data), "Sha256": hashlib.sha256(data).hexdigest()}
                items.append(item)
        return items


def _folders(files: dict[str, bytes]) -> list[str]:
    return sorted({path[:at] for path in files for at, letter in enumerate(path) if letter == "/"})
