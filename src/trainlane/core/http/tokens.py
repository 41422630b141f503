"""Which servers may be sent a token."""

import ipaddress
import os
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from trainlane.core.http.settings import proxy_for
from trainlane.core.http.urls import split_url, with_scheme


def host_of(url: str) -> str:
    """Return the host in lower case, with its port unless that is the usual one."""
    return re.sub(r"^.*@|:(80|443|22)$", "", urlsplit(url).netloc.lower())


def is_local(url: str) -> bool:
    """Return whether requests to it stay on this machine."""
    host = urlsplit(url).hostname or ""
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    return loopback and not proxy_for(url)


def is_confidential(url: str) -> bool:
    """Return whether nobody on the network can read requests to it."""
    return url.startswith("https:") or is_local(url)


def named_origins(variable: str) -> list[str]:
    """Return the servers that VARIABLE_HOSTS gives a token to. A host with no scheme means HTTPS."""
    hosts = os.environ.get(f"{variable}_HOSTS", "").replace(",", " ").split()
    return [split_url(with_scheme(host))[0] for host in hosts]


def may_receive(url: str, variable: str, usual_hosts: Collection[str]) -> bool:
    """Return whether the token of a variable is for this server. VARIABLE_HOSTS replaces `usual_hosts`."""
    origin, named = split_url(url)[0], named_origins(variable)
    host = host_of(origin)
    is_for_host = f"https://{host}" in named if named else host in usual_hosts
    return origin in named or (is_for_host and is_confidential(origin))


def withheld(url: str, variable: str) -> str:
    """Return how to give a server the token that it was not sent."""
    origin = split_url(url)[0]
    return f"{variable} was not sent to {origin}; if it is for that server, add {origin} to {variable}_HOSTS"
