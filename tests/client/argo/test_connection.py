import json
import ssl
import sys

import pytest
import trustme

from tests.support.argo_server import FakeArgo, workflow
from tests.support.laptop import trainlane
from tests.support.loopback import FileServer, Reply
from trainlane.client.argo.argo_server import server_url
from trainlane.client.argo.connection import with_namespace
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.configs.loading.cluster_file import clusters_folder
from trainlane.configs.schema.cluster import Argo, Cluster, Volume


def cluster(**keys):
    return Cluster(name="c", volume=Volume(claim="nas"), **keys)


def write_kubeconfig(laptop, monkeypatch, user):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "from-context"}}],
        "users": [{"name": "u", "user": user}],
    }
    (laptop / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(laptop / "kubeconfig"))


@pytest.mark.parametrize(
    ("address", "variables", "url"),
    [
        ("argo.test:2746", {}, "https://argo.test:2746"),
        ("argo.test:443", {"ARGO_BASE_HREF": "/argo/"}, "https://argo.test/argo"),
        ("argo.test:2746", {"ARGO_SECURE": "false", "ARGO_BASE_HREF": "a/b"}, "http://argo.test:2746/a/b"),
        (" https://argo.test/ui/\r", {"ARGO_SECURE": "false", "ARGO_BASE_HREF": "x"}, "https://argo.test/ui"),
    ],
)
def test_the_address_is_read_as_argo_reads_it(address, variables, url, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert server_url(address) == url


@pytest.mark.parametrize("token", ["Bearer abc", "abc", "Bearer abc\r\n"])
def test_a_base_path_and_a_token_reach_the_server(token, laptop, monkeypatch):
    (laptop / ".netrc").write_text("machine 127.0.0.1 login other password dummy\n")
    with FakeArgo(base="/argo", token="Bearer abc") as server:
        server.add(workflow("run-1"))
        variables = {"SERVER": server.address, "SECURE": "false", "BASE_HREF": "/argo", "TOKEN": token}
        for name, value in variables.items():
            monkeypatch.setenv(f"ARGO_{name}", value)
        state = ArgoRuns().state("run-1")
        assert state.status == "running"
        assert state.url == f"{server.url}/workflows/default/run-1"


@pytest.mark.parametrize("plug_in", [False, True])
def test_the_kubeconfigs_token_goes_only_to_the_server_of_a_named_context(plug_in, laptop, monkeypatch):
    script = 'print(\'{"status": {"token": "dummy"}}\')'
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script],
    }
    write_kubeconfig(laptop, monkeypatch, {"exec": command} if plug_in else {"token": "dummy"})
    with FakeArgo(token="Bearer dummy") as server:
        with pytest.raises(WorkError, match=r"401.*`context`"):
            ArgoRuns(cluster(argo=Argo(server=server.url))).runs()
        assert ArgoRuns(cluster(context="c", argo=Argo(server=server.url))).runs() == []
        assert [request[2] for request in server.requests] == [None, None, "Bearer dummy"]


@pytest.mark.parametrize("address", ["http://argo.test", "http://127.0.0.1:1"])
def test_a_token_crosses_the_network_in_the_clear_only_to_argo_server(address, laptop, monkeypatch):
    write_kubeconfig(laptop, monkeypatch, {"token": "dummy"})
    with FileServer() as proxy:
        proxy.fail(Reply(401))
        for name, value in {"http_proxy": proxy.url, "no_proxy": "x.test", "ARGO_TOKEN": "given"}.items():
            monkeypatch.setenv(name, value)
        for _ in range(2):
            with pytest.raises(WorkError, match="401"):
                ArgoRuns(cluster(context="c", argo=Argo(server=address))).runs()
            monkeypatch.setenv("ARGO_SERVER", address)
    assert [request.headers["Authorization"] for request in proxy.requests] == [None, "Bearer given"]


@pytest.mark.parametrize("named_by", ["variable", "file"])
def test_argo_token_goes_to_no_other_server(named_by, laptop, monkeypatch):
    monkeypatch.setenv("ARGO_TOKEN", "abc")
    monkeypatch.setenv("TRAINLANE_CONFIG", str(laptop))
    if named_by == "variable":
        monkeypatch.setenv("ARGO_SERVER", "127.0.0.1:1")
    else:
        clusters_folder().mkdir()
        text = "name: b\nvolume: {claim: nas}\nargo: {server: '127.0.0.1:1'}\n"
        (clusters_folder() / "b.yaml").write_text(text)
    with FakeArgo(token="Bearer abc") as server:
        with pytest.raises(WorkError, match=f"set ARGO_SERVER={server.url}"):
            ArgoRuns(cluster(argo=Argo(server=server.url))).runs()
        assert [request[2] for request in server.requests] == [None]
        monkeypatch.setenv("ARGO_SERVER", server.url)
        assert ArgoRuns(cluster(argo=Argo(server=server.url))).runs() == []


def test_a_refused_token_is_named_but_not_shown(monkeypatch):
    monkeypatch.setenv("ARGO_TOKEN", "Bearer stale-dummy")
    with FakeArgo(token="Bearer abc") as server, pytest.raises(WorkError, match=r"401.*ARGO_TOKEN") as caught:
        ArgoRuns(cluster(argo=Argo(server=server.url))).runs()
    assert "stale-dummy" not in str(caught.value)


def test_a_token_with_a_line_break_is_refused(argo, monkeypatch):
    monkeypatch.setenv("ARGO_TOKEN", "Bearer ab\ncd")
    with pytest.raises(InputError, match="line break"):
        ArgoRuns()


def test_a_private_ca_is_trusted_only_when_named(laptop, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(laptop / "ca.pem")
    with FakeArgo(tls=context) as server:
        monkeypatch.setenv("ARGO_SERVER", server.address)
        with pytest.raises(WorkError, match=r"not trusted.*SSL_CERT_FILE"):
            ArgoRuns().runs()
        for name, value in (("SSL_CERT_FILE", "ca.pem"), ("ARGO_INSECURE_SKIP_VERIFY", "true")):
            with monkeypatch.context() as patch:
                patch.setenv(name, value)
                assert ArgoRuns().runs() == []


def test_plain_http_behind_an_https_address_is_explained(argo, monkeypatch):
    monkeypatch.setenv("ARGO_SERVER", argo.address)
    with pytest.raises(WorkError, match="ARGO_SECURE=false"):
        ArgoRuns().runs()


def test_a_missing_base_path_is_explained():
    with FakeArgo(base="/argo") as server, pytest.raises(WorkError, match="ARGO_BASE_HREF"):
        ArgoRuns(cluster(argo=Argo(server=f"http://{server.address}"))).runs()


def test_a_server_that_has_gone_is_named():
    with FakeArgo() as server:
        pass
    with pytest.raises(TransientError, match=f"{server.url}: Connection refused"):
        ArgoRuns(cluster(argo=Argo(server=server.url))).runs()


def test_with_nothing_to_connect_with_both_ways_are_offered():
    with pytest.raises(InputError, match=r"KUBECONFIG.*ARGO_SERVER"):
        ArgoRuns()


def test_the_namespace_is_the_files_then_the_variables_then_the_contexts(laptop, monkeypatch):
    write_kubeconfig(laptop, monkeypatch, {"token": "dummy"})
    assert [with_namespace(one).namespace for one in (None, cluster())] == ["from-context", "default"]
    monkeypatch.setenv("ARGO_NAMESPACE", "from-variable")
    given = (None, cluster(), cluster(namespace="default"))
    assert [with_namespace(one).namespace for one in given] == ["from-variable", "from-variable", "default"]


def test_of_several_cluster_files_none_is_guessed(laptop):
    folder = laptop / ".config/trainlane/clusters"
    folder.mkdir(parents=True)
    for name in ("acs", "ascend"):
        (folder / f"{name}.yaml").write_text(f"name: {name}\nvolume: {{claim: nas}}\n")
    with pytest.raises(InputError, match="acs, ascend"):
        with_namespace(None)


@pytest.fixture
def two_contexts(laptop, monkeypatch):
    names = {"east": 1, "arn:aws:eks/west": 2}
    config = {
        "current-context": "east",
        "clusters": [{"name": it, "cluster": {"server": f"http://127.0.0.1:{n}"}} for it, n in names.items()],
        "contexts": [
            {"name": it, "context": {"cluster": it, "user": it, "namespace": f"team-{n}"}}
            for it, n in names.items()
        ],
        "users": [{"name": it, "user": {"token": f"token-{n}"}} for it, n in names.items()],
    }
    (laptop / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(laptop / "kubeconfig"))


def test_a_files_context_wins_over_the_current_one_and_over_argo_server(two_contexts, argo, monkeypatch):
    monkeypatch.delenv("ARGO_NAMESPACE")
    client = ArgoRuns(cluster(context="arn:aws:eks/west"))
    assert client.cluster.namespace == "team-2"
    with pytest.raises(TransientError, match=r"127\.0\.0\.1:2\b"):
        client.runs()
    assert argo.requests == []
    assert with_namespace(cluster(context="east", namespace="own")).namespace == "own"


@pytest.mark.parametrize("command", ["install", "doctor", "list"])
def test_the_commands_use_the_files_context(command, two_contexts, laptop):
    (laptop / "west.yaml").write_text("name: west\ncontext: arn:aws:eks/west\nvolume: {claim: nas}\n")
    output = trainlane(command, "--cluster", "west.yaml", status=1).output
    assert "127.0.0.1:2" in output
    assert "127.0.0.1:1" not in output


def test_a_context_that_is_absent_never_falls_back_to_the_current_one(two_contexts):
    with pytest.raises(InputError, match=r"no context 'eats'.*east"):
        ArgoRuns(cluster(context="eats"))


def test_a_server_that_refuses_argo_token_gets_the_token_of_its_context(two_contexts, monkeypatch):
    monkeypatch.setenv("ARGO_TOKEN", "token-1")
    with FakeArgo(token="Bearer token-2") as server:
        assert ArgoRuns(cluster(context="arn:aws:eks/west", argo=Argo(server=server.url))).runs() == []
