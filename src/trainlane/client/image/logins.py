"""The logins that `docker login` has stored."""

import base64
import json
import os
import subprocess
from pathlib import Path

from trainlane.client.image.reference import DOCKER_HUB
from trainlane.configs.errors import InputError

_HUBS_KEY = "https://index.docker.io/v1/"


def stored_login(host: str) -> tuple[str, str] | None:
    """Return the user and password for a registry, from Docker's file or the helper that it names."""
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    if not file.exists():
        return None
    key = _HUBS_KEY if host == DOCKER_HUB else host
    try:
        config = json.loads(file.read_bytes())
        helper = config.get("credHelpers", {}).get(key) or config.get("credsStore")
        if helper and (login := _from_helper(f"docker-credential-{helper}", key)):
            return login
        for name, entry in config.get("auths", {}).items():
            if _host_of(name) == _host_of(key) and entry.get("auth"):
                user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
                return user, password
    except (ValueError, LookupError, AttributeError, TypeError):
        raise InputError(f"cannot read the login for {host} from {file}; run `docker login {host}`") from None
    return None


def _host_of(key: str) -> str:
    return key.rpartition("://")[2].partition("/")[0]


def _from_helper(program: str, key: str) -> tuple[str, str] | None:
    try:
        answer = subprocess.run([program, "get"], input=key, capture_output=True, text=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):  # it has no login for this registry
        return None
    login = json.loads(answer.stdout)
    return login["Username"], login["Secret"]
