"""Logging in through a kubeconfig's `exec` plug-in, which may give a token, a client certificate or both.

lightkube reads only tokens, and Alibaba ACK's plug-in gives a certificate that lasts three hours.
"""

import json
import math
import os
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Generator
from pathlib import Path

import httpx2 as httpx
from lightkube import ConfigError
from lightkube.config.models import UserExec

from trainlane.core import clock

_RENEW_EARLY_S = 10


class ExecPluginAuth(httpx.Auth):
    """Runs the plug-in on first use, when its answer expires, and when the server refuses that answer."""

    def __init__(self, plugin: UserExec, folder: Path, tls: ssl.SSLContext) -> None:
        """`folder` holds the kubeconfig. A certificate is loaded into `tls`, the client's own context."""
        self._plugin, self._folder, self._tls = plugin, folder, tls
        self._headers: dict[str, str] = {}
        self._expires_at = -math.inf
        self._lock = threading.Lock()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        is_fresh = self._sign(request)
        response = yield request
        if response.status_code == 401 and not is_fresh:
            self._expires_at = -math.inf
            self._sign(request)
            yield request

    def _sign(self, request: httpx.Request) -> bool:
        """Add the credentials' headers, and return whether the plug-in had to run."""
        with self._lock:
            if expired := time.time() + _RENEW_EARLY_S >= self._expires_at:
                output = self._run()
                try:
                    self._take(json.loads(output)["status"])
                except (ValueError, LookupError, TypeError, AttributeError, ssl.SSLError):
                    # Its output is not shown, since it may hold a key.
                    raise ConfigError(f"{self._plugin.command} gave no usable token or certificate") from None
            request.headers.update(self._headers)
        return expired

    def _run(self) -> bytes:
        plugin = self._plugin
        asked = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        env = {**os.environ, **{each.name: each.value for each in plugin.env or []}}
        command = self._folder / plugin.command if os.sep in plugin.command else plugin.command
        done = subprocess.run(
            [command, *(plugin.args or [])],
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(asked)},
            capture_output=True,
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise ConfigError(f"{plugin.command} ended with status {done.returncode}: {said}")
        return done.stdout

    def _take(self, status: dict[str, str]) -> None:
        headers = {"Authorization": f"Bearer {token}"} if (token := status.get("token")) else {}
        if status.get("clientCertificateData") or not token:
            with tempfile.NamedTemporaryFile("w") as pair:  # ssl loads a key only from a file
                print(
                    status["clientCertificateData"], status["clientKeyData"], sep="\n", file=pair, flush=True
                )
                self._tls.load_cert_chain(pair.name)
            # A connection that stayed open would go on showing this certificate after it has expired.
            headers["Connection"] = "close"
        expiry = status.get("expirationTimestamp")
        self._headers, self._expires_at = headers, clock.epoch(expiry) if expiry else math.inf
