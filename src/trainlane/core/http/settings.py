"""The TLS and proxy settings of every request that trainlane makes, read from the usual variables."""

from __future__ import annotations

import functools
import ipaddress
import os
import ssl
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

from trainlane.configs.errors import InputError

if TYPE_CHECKING:
    import httpx2 as httpx

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's authorities, and those that CA_VARIABLES name."""
    return _tls_context(tuple((name, os.environ[name]) for name in CA_VARIABLES if os.environ.get(name)))


def proxy_for(url: str) -> SplitResult | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY gives for `url`, unless NO_PROXY has it."""
    from urllib.request import getproxies, proxy_bypass

    server, proxies = urlsplit(url), getproxies()
    address = proxies.get(server.scheme) or proxies.get("all")
    if not address or proxy_bypass(server.netloc.rpartition("@")[2]):
        return None
    if any(_is_in_network(server.hostname or "", entry) for entry in proxies.get("no", "").split(",")):
        return None
    with suppress(ValueError):  # its text would quote a part of the password
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.hostname and proxy.port != 0 and address.count("@") == proxy.netloc.count("@"):
            return proxy
    raise InputError(
        "HTTPS_PROXY or HTTP_PROXY is not an address; write http://[USER:PASSWORD@]HOST:PORT, "
        "and percent-encode the password"
    )


def api_client(
    url: str, verify: ssl.SSLContext | bool = True, direct: bool = False, **options: Any
) -> httpx.Client:
    """Return an httpx client for the server at `url`, with these settings. It follows no redirect.

    `verify` may replace the usual authorities, and `direct` leaves out the proxy.
    """
    import httpx2 as httpx

    proxy = None if direct else proxy_for(url)
    verify = tls_context() if verify is True else verify
    if proxy and proxy.scheme == "https":
        options["proxy"] = httpx.Proxy(proxy.geturl(), ssl_context=tls_context())
    elif proxy:
        options["proxy"] = proxy.geturl()
    try:
        return httpx.Client(verify=verify, trust_env=False, **options)
    except (ImportError, ValueError):
        scheme = proxy.scheme if proxy else "?"
        raise InputError(f"a {scheme}:// proxy cannot be used; for socks5://, install socksio") from None


@functools.cache
def _tls_context(bundles: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()  # reads SSL_CERT_DIR too
    for variable, path in bundles or [("certifi", certifi.where())]:  # Python on macOS has no authorities
        try:
            context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path, None)))
        except OSError as error:
            raise InputError(f"{variable} names {path}, whose certificates cannot be read: {error}") from None
    return context


def _is_in_network(host: str, network: str) -> bool:
    """Return whether `host` is an address in a range such as 10.0.0.0/8, which urllib does not read."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False
