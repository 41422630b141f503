"""A small Argo Server on loopback, for what the real one cannot be made to do on cue."""

import json
import re
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PIPELINE = {"trainlane/pipeline": "demo"}


def pod_node(workflow, name, phase, number=1, **fields):
    node = {"id": f"{workflow}-{number}", "name": f"{workflow}.{name}", "displayName": name, "type": "Pod"}
    return node | {"templateName": name.partition("-")[0], "phase": phase, **fields}


def workflow(name, phase="Running", nodes=(), labels=PIPELINE, created="2026-01-01T00:00:00Z", **status):
    return {
        "kind": "Workflow",
        "metadata": {
            "name": name,
            "uid": f"uid-{name}",
            "labels": dict(labels),
            "creationTimestamp": created,
        },
        "spec": {},
        "status": {"phase": phase, "nodes": {node["id"]: node for node in nodes}, **status},
    }


class FakeArgo(ThreadingHTTPServer):
    def __init__(self, base="", token=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.base, self.token = base, token
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}{base}"
        self.objects = {}
        """(route, name): object."""
        self.logs = {}
        """Pod: its lines, with time stamps."""
        self.requests = []
        self.script = []
        """One entry for each GET of a Workflow: its next state, an HTTP status, or "drop"."""
        self.cut_logs_after = []
        """One entry for each read of a log: the lines to send before the connection drops."""
        self.log_refusals = []
        """One HTTP status and message for each read of a log."""
        self.write_refusals = {}
        """Route: one HTTP status and message for each write."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, *workflows):
        self.objects |= {("workflows", one["metadata"]["name"]): one for one in workflows}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        argo, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        argo.requests.append((self.command, url.path, self.headers.get("Authorization"), body))
        if not url.path.startswith(f"{argo.base}/api/v1/"):
            return self.send(200, "<html>the UI</html>")
        if argo.token and self.headers.get("Authorization") != argo.token:
            return self.send(401, {"code": 16, "message": "token not valid"})
        route, _namespace, name, action = [*url.path.split("/api/v1/")[1].split("/"), None, None, None][:4]
        query = dict(parse_qsl(url.query))
        if route == "version":
            return self.send(200, {"version": "v3.5.9"})
        if self.command == "POST":
            return self.store(route, *body.values())
        if name is None:
            return self.send(200, {"items": self.matching(route, query["listOptions.labelSelector"]) or None})
        if action == "log":
            return self.stream(query)
        return self.one(route, name, action, body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def one(self, route, name, action, body):
        argo = self.server
        turn = argo.script.pop(0) if argo.script and (self.command, route) == ("GET", "workflows") else None
        if turn == "drop":
            self.close_connection = True
            return None
        if isinstance(turn, int):
            return self.send(turn, "<html>the proxy</html>")
        if turn:
            argo.add(turn)
        found = argo.objects.get((route, name))
        if found is None:
            return self.send(404, {"code": 5, "message": f'{route}.argoproj.io "{name}" not found'})
        if action in ("stop", "terminate"):
            found["spec"]["shutdown"], found["status"]["phase"] = action.title(), "Failed"
        elif self.command == "PUT":
            return self.store(route, *body.values())
        elif self.command == "DELETE":
            del argo.objects[route, name]
        return self.send(200, found)

    def store(self, route, manifest):
        if refusals := self.server.write_refusals.get(route):
            status, message = refusals.pop(0)
            return self.send(status, {"message": message})
        metadata = manifest["metadata"]
        metadata.setdefault("name", f"{metadata.get('generateName')}abcde")
        self.server.objects[route, metadata["name"]] = manifest
        return self.send(200, manifest)

    def matching(self, wanted, selector):
        key, _, value = selector.partition("=")
        workflows = [one for (route, _), one in self.server.objects.items() if route == wanted]
        labelled = [one for one in workflows if key in one["metadata"].get("labels", {})]
        return [one for one in labelled if value in ("", one["metadata"]["labels"][key])]

    def stream(self, query):
        if self.server.log_refusals:
            status, message = self.server.log_refusals.pop(0)
            return self.send(status, {"error": {"http_code": status, "message": message}})
        since = int(query.get("logOptions.sinceTime.seconds", 0))
        lines = [line for line in self.server.logs.get(query["podName"], []) if _unix_time(line) >= since]
        cut = self.server.cut_logs_after.pop(0) if self.server.cut_logs_after else None
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for line in lines[:cut]:
            entry = json.dumps({"result": {"content": line, "podName": query["podName"]}}).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(entry), entry))
        self.wfile.write(b"0\r\n\r\n" if cut is None else b'40\r\n{"result": {"cont')
        self.close_connection = cut is not None
        return None

    def send(self, status, document):
        content = (document if isinstance(document, str) else json.dumps(document)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


def _unix_time(line):
    return datetime.fromisoformat(re.match(r"[^.Z]*", line)[0] + "+00:00").timestamp()
