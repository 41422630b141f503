"""Kubeconfigs that kubectl takes, against a server with TLS on loopback."""

import json
import os
import ssl
import subprocess

import pytest

from tests.support.loopback import FileServer
from trainlane.configs.errors import TransientError
from trainlane.core.http.settings import api_client
from trainlane.core.kube.client import Kube

# As older clusters have them: no key identifiers, which strict verification demands.
CERTIFICATES = """
printf '[ca]\\nbasicConstraints=critical,CA:true\\n[leaf]\\nsubjectAltName=%s\\n' "$0" \\
  | sed '/^\\[/a subjectKeyIdentifier=none\\nauthorityKeyIdentifier=none' > extensions
for name in ca leaf; do
  openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \\
    -subj /CN=$name -keyout $name.key -out $name.csr
done
openssl x509 -req -in ca.csr -key ca.key -extfile extensions -extensions ca -out ca.crt
openssl x509 -req -in leaf.csr -CA ca.crt -CAkey ca.key -extfile extensions -extensions leaf -out leaf.crt
"""


def serve(folder, name):
    subprocess.run(["sh", "-ec", CERTIFICATES, name], cwd=folder, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "leaf.crt", folder / "leaf.key")
    return FileServer({"api/v1/nodes/n": b'{"kind": "Node"}'}, tls)


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Return a function that reads a node. The context is in one file, and the rest in another folder's."""
    (tmp_path / "other").mkdir()
    files = [tmp_path / "other/config", tmp_path / "config"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def read(server, user=None, **cluster):
        contexts = [{"name": 1, "context": {"cluster": "c", "user": "u"}}, {"name": "empty", "context": None}]
        cluster |= {"server": server, "certificate-authority": "ca.crt"}
        rest = {"clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]}
        files[0].write_text(json.dumps({"current-context": 1, "contexts": contexts, "users": None}))
        files[1].write_text(json.dumps(rest))
        return Kube().get("v1", "nodes", "n")

    return read


def test_certificates_without_key_identifiers_are_accepted(node, tmp_path, monkeypatch):
    with serve(tmp_path, "IP:127.0.0.1") as api:
        assert node(api.url) == node(api.url.removeprefix("https://")) == {"kind": "Node"}
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
        assert api_client(api.url).get(f"{api.url}/api/v1/nodes/n").is_success


@pytest.mark.parametrize("through_proxy", [False, True])
def test_the_certificate_is_checked_against_the_server_name(node, tmp_path, through_proxy):
    with serve(tmp_path, "DNS:kubernetes.test") as api, FileServer() as proxy:
        way = {"proxy-url": proxy.url if through_proxy else ""}
        assert node(api.url, **way, **{"tls-server-name": "kubernetes.test"})
        assert [request.method for request in proxy.requests] == ["CONNECT"] * through_proxy
        with pytest.raises(TransientError, match="mismatch"):
            node(api.url, **way, **{"tls-server-name": "other.test"})


@pytest.mark.parametrize(
    "login",
    [{"token": "", "tokenFile": "token"}, {"auth-provider": {"name": "oidc", "config": {"id-token": "t"}}}],
)
def test_the_token_is_sent_and_the_user_impersonated(node, tmp_path, login):
    (tmp_path / "token").write_text("t\n")
    with serve(tmp_path, "IP:127.0.0.1") as api:
        node(api.url, login | {"as": "viewer", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}})
    sent = api.requests[0].headers
    assert (sent["Authorization"], sent["Impersonate-User"]) == ("Bearer t", "viewer")
    assert (sent.get_all("Impersonate-Group"), sent["Impersonate-Extra-x%2Fy"]) == (["a", "b"], "z")
