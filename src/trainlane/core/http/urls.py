"""URLs: their parts as they are sent, and their text as it may be shown."""

import re
from urllib.parse import quote, urljoin, urlsplit

from trainlane.configs.errors import InputError

_URL_SAFE = "%/:?#[]@!$&'()*+,;=~"


def split_url(url: str) -> tuple[str, str]:
    """Return the origin, and the path and query ready to be sent."""
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2].lower()
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in host
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{without_secrets(url)} is not an http:// or https:// address")
    host = host.removesuffix(":443" if parts.scheme == "https" else ":80")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return f"{parts.scheme}://{host}", quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", target), _URL_SAFE)


def redirected(url: str, location: str) -> str:
    return urljoin(url, quote(location, _URL_SAFE, "latin-1"))


def with_scheme(endpoint: str) -> str:
    endpoint = endpoint.strip().rstrip("/")
    return endpoint if "://" in endpoint else f"https://{endpoint}"


def without_secrets(text: str) -> str:
    """Drop the login and the query, where signatures travel, from every URL in `text`."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/\s]*@", "://", text))
