"""A kubeconfig whose plug-in gives a client certificate, as ACK's does, against a server that demands one."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from trainlane.core.kube.client import ForbiddenError, Kube

PLUGIN = '#!/bin/sh\ncd "$(dirname "$0")"; echo "$KUBERNETES_EXEC_INFO" >> runs; cat answer\n'


class Handler(BaseHTTPRequestHandler):
    """As the API server does, it keeps connections open and checks the certificate at each request."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        ((_, user),) = self.connection.getpeercert()["subjectAltName"]
        body = json.dumps({"user": user}).encode()
        self.send_response(401 if user in self.server.revoked else 200)
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def ack(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)

    def issue(user, expires="2999-01-01T00:00:00Z"):
        pair = authority.issue_cert(user)
        status = {
            "expirationTimestamp": expires,
            "clientCertificateData": pair.cert_chain_pems[0].bytes().decode(),
            "clientKeyData": pair.private_key_pem.bytes().decode(),
        }
        (tmp_path / "answer").write_text(json.dumps({"kind": "ExecCredential", "status": status}))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.revoked, server.issue = set(), issue
        cluster = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": "ca.crt"}
        plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./plugin"}
        config = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def user_of(kube):
    return kube.get("v1", "pods", "p", "team")["user"]


def test_the_certificate_logs_in_and_the_plugin_runs_once(ack, tmp_path):
    ack.issue("first")
    kube = Kube()
    assert (user_of(kube), user_of(kube), kube.authorization()) == ("first", "first", None)
    (asked,) = (tmp_path / "runs").read_text().splitlines()
    assert json.loads(asked)["kind"] == "ExecCredential"


@pytest.mark.parametrize("why", ["expired", "revoked"])
def test_a_certificate_is_renewed(ack, why):
    ack.issue("first", "2020-01-01T00:00:00Z" if why == "expired" else None)
    kube = Kube()
    assert user_of(kube) == "first"
    ack.issue("second")
    ack.revoked = {"first"} if why == "revoked" else set()
    assert user_of(kube) == "second"


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "[]",
        '{"status": null}',
        '{"status": {}}',
        '{"status": {"clientCertificateData": "a", "clientKeyData": "private"}}',
    ],
)
def test_an_answer_that_cannot_be_used_is_an_error_that_shows_no_key(ack, tmp_path, answer):
    (tmp_path / "answer").write_text(answer)
    with pytest.raises(
        ForbiddenError, match=r"cannot get credentials .* gave no usable token or certificate$"
    ):
        user_of(Kube())


def test_what_a_plugin_says_is_shown(ack, capfd):
    with pytest.raises(ForbiddenError, match="ended with status 1"):
        user_of(Kube())
    assert "answer" in capfd.readouterr().err


def configure(tmp_path, cluster=(), **plugin):
    config = json.loads((tmp_path / "config").read_text())
    config["clusters"][0]["cluster"].update(cluster)
    config["users"][0]["user"]["exec"].update(plugin)
    (tmp_path / "config").write_text(json.dumps(config))


@pytest.mark.parametrize(("mode", "interactive"), [(None, True), ("Always", True), ("Never", False)])
def test_a_plugin_gets_the_terminal_and_the_cluster(ack, tmp_path, monkeypatch, mode, interactive):
    ack.issue("first")
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    configure(tmp_path, {"extensions": [extension]}, interactiveMode=mode, provideClusterInfo=True)
    monkeypatch.setattr("os.isatty", lambda _: True)
    kube = Kube()
    user_of(kube)
    spec = json.loads((tmp_path / "runs").read_text())["spec"]
    authority = base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode()
    cluster = {"server": kube.server, "certificate-authority-data": authority, "config": {"audience": "a"}}
    assert spec == {"interactive": interactive, "cluster": cluster}


@pytest.mark.parametrize(
    ("plugin", "said"),
    [
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({"command": "./absent", "installHint": "Ask your administrator"}, "absent. Ask your administrator"),
    ],
)
def test_a_plugin_that_cannot_run_says_why(ack, tmp_path, plugin, said):
    configure(tmp_path, **plugin)
    with pytest.raises(ForbiddenError, match=said):
        user_of(Kube())
