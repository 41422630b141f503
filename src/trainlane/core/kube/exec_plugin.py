"""Logging in through a kubeconfig's `exec` plug-in, which may give a token, a client certificate or both.

lightkube reads only tokens, and Alibaba ACK's plug-in gives a certificate that lasts three hours.
"""

import base64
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

from trainlane.core import clock
from trainlane.core.kube.objects import Object

_RENEW_EARLY_S = 10
_CLUSTER_KEYS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


class ExecPluginAuth(httpx.Auth):
    """Runs the plug-in on first use, when its answer expires, and when the server refuses that answer."""

    def __init__(self, plugin: Object, cluster: Object, tls: ssl.SSLContext) -> None:
        """Take the kubeconfig's entries. A certificate is loaded into `tls`, the client's own context."""
        self._plugin, self._cluster, self._tls = plugin, cluster, tls
        self._command = plugin["command"]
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
                    raise ConfigError(f"{self._command} gave no usable token or certificate") from None
            request.headers.update(self._headers)
        return expired

    def _run(self) -> bytes:
        """Its stderr is ours, and so is the terminal, since it may ask for a code or a password."""
        plugin, mode = self._plugin, self._plugin.get("interactiveMode")
        interactive = mode != "Never" and os.isatty(0)
        if mode == "Always" and not interactive:
            raise ConfigError(f"{self._command} has `interactiveMode: Always`, and so needs a terminal")
        spec: Object = {"interactive": interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(self._cluster)
        asked = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        env = {**os.environ, **{each["name"]: each["value"] for each in plugin.get("env") or []}}
        try:
            done = subprocess.run(
                [self._command, *(plugin.get("args") or [])],
                env=env | {"KUBERNETES_EXEC_INFO": json.dumps(asked, default=str)},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
        except FileNotFoundError:
            hint = plugin.get("installHint") or "Install it"
            raise ConfigError(f"there is no program {self._command}. {hint.strip()}") from None
        if done.returncode:
            raise ConfigError(f"{self._command} ended with status {done.returncode}")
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


def _cluster_info(cluster: Object) -> Object:
    """Return what `provideClusterInfo` gives a plug-in."""
    info = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if path := cluster.get("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    for item in cluster.get("extensions", ()):
        if item.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = item.get("extension")
    return info
