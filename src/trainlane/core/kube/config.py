"""Where the API server is, and how to log in. lightkube supplies the certificates and credentials."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2 as httpx
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import User

from trainlane.configs.errors import InputError
from trainlane.configs.problems import suggest
from trainlane.configs.user_dirs import user_path
from trainlane.core.http.settings import accept_older_authorities
from trainlane.core.http.urls import with_scheme
from trainlane.core.kube.exec_plugin import ExecPluginAuth
from trainlane.core.kube.objects import Object, dig

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str
    verify: ssl.SSLContext
    auth: httpx.Auth | None
    in_pod: bool
    proxy: str | None
    headers: list[tuple[str, str]]


def find_connection(context: str | None = None) -> Connection:
    """Return the connection of a context: by default, of the current one.

    It is from KUBECONFIG's files merged, else ~/.kube/config, else the pod's account, as with kubectl.
    """
    chosen = os.environ.get("KUBECONFIG")
    paths = [user_path(name) for name in (chosen or "~/.kube/config").split(os.pathsep) if name]
    try:
        if readable := [path for path in paths if os.access(path, os.R_OK)]:
            return _connect(*_select(readable, context))
        if chosen or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ConfigError(f"{' and '.join(map(str, paths))} cannot be read")
        return _connect(KubeConfig.from_service_account().get(context), {}, {})
    except (
        ConfigError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        yaml.YAMLError,
    ) as error:
        raise InputError(
            f"cannot use the Kubernetes configuration: {error}; set KUBECONFIG to your cluster's file"
        ) from None


def _connect(config: SingleConfig | None, cluster: Object, user: Object) -> Connection:
    """`cluster` and `user` are the kubeconfig's entries, for the keys that lightkube drops."""
    assert config is not None
    login = config.user or User()
    login.token = login.token or dig(user, "auth-provider", "config", "id-token")
    verify, auth = verify_cluster(config.cluster, login, config.abs_file), user_auth(login)
    accept_older_authorities(verify)
    if name := cluster.get("tls-server-name"):
        _expect_server_name(verify, name)
    if login.exec and not (login.token or login.token_file):
        auth = ExecPluginAuth(user["exec"], cluster, verify)
    acting_as = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    acting_as += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        acting_as += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return Connection(
        with_scheme(config.cluster.server),
        config.namespace,
        verify,
        auth,
        in_pod=not config.fname,
        proxy=cluster.get("proxy-url"),
        headers=[(header, value) for header, value in acting_as if value],
    )


def _expect_server_name(tls: ssl.SSLContext, name: str) -> None:
    """Check certificates against `name`. httpx's own option for that is lost in a proxy's tunnel."""

    def renaming(wrap: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **options: wrap(*arguments, **options | {"server_hostname": name})

    for method in ("wrap_socket", "wrap_bio"):
        setattr(tls, method, renaming(getattr(tls, method)))


def _select(paths: list[Path], context: str | None) -> tuple[SingleConfig | None, Object, Object]:
    """Return a context, with its cluster's and its user's entries. The first file that has a name wins."""
    files = {path: dict(yaml.safe_load(path.read_bytes()) or {}) for path in paths}
    contexts, clusters, users = (_entries(files, kind) for kind in ("context", "cluster", "user"))
    if context and context not in contexts:
        raise ConfigError(
            f"it has no context {context!r}, which the cluster file names; {suggest(context, list(contexts))}"
        )
    current = str(context or next(filter(None, (file.get("current-context") for file in files.values())), ""))
    if current not in contexts:
        raise ConfigError(f"it has no context {current!r}" if current else "it has no current context")
    named = {key: str(contexts[current].get(key, "")) for key in ("cluster", "user", "namespace")}
    if named["cluster"] not in clusters:
        raise ConfigError(f"it has no cluster {named['cluster']!r}, which the context {current!r} names")
    cluster, user = clusters[named["cluster"]], users.get(named["user"], {})
    document = {
        "contexts": [{"name": current, "context": named}],
        "clusters": [{"name": named["cluster"], "cluster": cluster}],
        "users": [{"name": named["user"], "user": user}],
    }
    return KubeConfig.from_dict(document, fname=paths[0]).get(current), cluster, user


def _entries(files: dict[Path, Object], kind: str) -> dict[str, Object]:
    """Return the entries by name, with no empty value, and each path resolved beside its own file."""
    found: dict[str, Object] = {}
    for path, file in files.items():
        folder = path.absolute().parent
        for item in file.get(f"{kind}s") or ():
            entry = {key: value for key, value in (item.get(kind) or {}).items() if value}
            entry |= {key: str(folder / entry[key]) for key in _PATH_KEYS if key in entry}
            if os.sep in (command := dig(entry, "exec", "command") or ""):
                entry["exec"] = entry["exec"] | {"command": str(folder / command)}
            found.setdefault(str(item.get("name")), entry)
    return found
