"""The TLS and proxy settings of every request that trainlane makes, read from the usual variables."""

from __future__ import annotations

import functools
import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

from trainlane.configs.errors import InputError

if TYPE_CHECKING:
    import ssl

    import httpx2 as httpx

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
CERTIFICATE = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]+-----")


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's authorities, and those that CA_VARIABLES name."""
    return _tls_context(_named_authorities())


def authorities() -> tuple[bytes | None, str | None]:
    """Return the same authorities as libcurl takes them: as PEM text, and a list of folders.

    The text leaves out what the folders hold. libcurl parses all of it for each connection, and a
    folder's files only when it needs one.
    """
    import ssl

    system, named = ssl.get_default_verify_paths(), _named_authorities()
    usual = (os.environ.get("SSL_CERT_DIR") or system.openssl_capath).split(os.pathsep)
    folders = [*filter(os.path.isdir, [*usual, *named])]
    files = {system.cafile, *named}.difference(folders)
    found = {pem for file in filter(None, files) for pem in _certificates(file)}
    for known in (file for folder in folders for file in Path(folder).glob("????????.[0-9]")):
        with suppress(OSError):
            found.discard(known.read_bytes().strip())
    return b"\n".join(found) or None, os.pathsep.join(folders) or None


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
    url: str,
    verify: ssl.SSLContext | bool = True,
    direct: bool = False,
    proxy_url: str | None = None,
    **options: Any,
) -> httpx.Client:
    """Return an httpx client for the server at `url`, with these settings. It follows no redirect.

    `verify` may replace the usual authorities, `proxy_url` the usual proxy, and `direct` leaves that out.
    """
    import httpx2 as httpx

    proxy = urlsplit(proxy_url) if proxy_url else None if direct else proxy_for(url)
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


def accept_older_authorities(context: ssl.SSLContext) -> None:
    """Verify as kubectl, curl and Python 3.12 do. 3.13 refuses certificates that lack key identifiers."""
    import ssl

    context.verify_flags &= ~ssl.VERIFY_X509_STRICT


def _named_authorities() -> tuple[str, ...]:
    import certifi  # Python on macOS has no authorities

    return tuple(filter(None, map(os.environ.get, CA_VARIABLES))) or (certifi.where(),)


@functools.cache
def _tls_context(paths: tuple[str, ...]) -> ssl.SSLContext:
    import ssl

    context = ssl.create_default_context()  # reads SSL_CERT_DIR too
    accept_older_authorities(context)
    for path in paths:
        try:
            context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path, None)))
        except OSError:
            raise _unreadable(path) from None
    return context


def _certificates(path: str) -> list[bytes]:
    with suppress(OSError):
        if found := CERTIFICATE.findall(Path(path).read_bytes()):
            return found
    raise _unreadable(path)


def _unreadable(path: str) -> InputError:
    variable = next((name for name in CA_VARIABLES if os.environ.get(name) == path), "the system")
    return InputError(f"{variable} names {path}, which cannot be read as certificates in PEM form")


def _is_in_network(host: str, network: str) -> bool:
    """Return whether `host` is an address in a range such as 10.0.0.0/8, which urllib does not read."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False
