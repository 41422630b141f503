import pytest

from trainlane.core.http.tokens import may_receive


@pytest.mark.parametrize(
    ("url", "hosts", "expected"),
    [
        ("https://Hub.test:443/a", "", True),
        ("http://hub.test", "", False),
        ("https://hub.test:8443", "", False),
        ("https://hub.test.mirror.test", "", False),
        ("https://hub.test@mirror.test", "", False),
        ("https://mirror.test", "x.test,mirror.test", True),
        ("https://hub.test", "mirror.test", False),
        ("http://mirror.test", "mirror.test", False),
        ("http://mirror.test", "http://mirror.test/", True),
    ],
)
def test_a_token_goes_to_its_own_hosts_or_to_those_named(url, hosts, expected, monkeypatch):
    monkeypatch.setenv("A_TOKEN_HOSTS", hosts)
    assert may_receive(url, "A_TOKEN", ["hub.test"]) == expected
