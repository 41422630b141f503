import ssl

import pytest
import trustme

from tests.support.loopback import FileServer
from tests.support.object_storage import S3Server
from tests.support.staging import open_lab
from trainlane.core.http.client import HttpClient
from trainlane.core.http.settings import CA_VARIABLES, api_client, proxy_for
from trainlane.core.storage.open import open_store


@pytest.fixture
def lab(tmp_path, monkeypatch):
    yield from open_lab(tmp_path, monkeypatch)


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_each_ca_variable_serves_every_client(lab, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(lab.folder / "ca.pem")
    s3 = lab.servers.enter_context(S3Server({"k": b"1"}, tls=tls))
    s3.public.add("read")
    lab.set(**dict.fromkeys(CA_VARIABLES) | {variable: str(lab.folder / "ca.pem")}, **s3.environment)
    url = f"{s3.url}/bucket/k"
    with api_client(url) as client:
        assert client.get(url).content == b"1"
    assert HttpClient().get(url, {}, {}).content == open_store("s3://bucket").get("k") == b"1"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize(("no_proxy", "answer"), [("", b"proxied"), ("x.test, 127.0.0.0/8", b"direct")])
def test_each_proxy_variable_serves_every_client(lab, variable, no_proxy, answer):
    url = lab.serve("url", {"a": b"direct"}).url + "/a"
    proxy = lab.servers.enter_context(FileServer({"a": b"proxied"}))
    lab.set(**{variable: proxy.url.removeprefix("http://")}, NO_PROXY=no_proxy)
    with api_client(url) as client:
        assert client.get(url).content == HttpClient().get(url, {}, {}).content == answer


@pytest.mark.parametrize("no_proxy", ["*", "corp.test", ".corp.test", "a.corp.test:8443", "x, A.CORP.TEST"])
def test_no_proxy_is_read_as_other_tools_read_it(lab, no_proxy):
    lab.set(HTTPS_PROXY="http://127.0.0.1:9", NO_PROXY=no_proxy)
    assert proxy_for("https://a.corp.test:8443/x") is None
    assert bool(proxy_for("https://other.test/x")) == (no_proxy != "*")
