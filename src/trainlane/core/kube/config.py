"""Where the API server is, and how to log in. lightkube supplies the certificates and credentials."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import httpx2 as httpx
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import User

from trainlane.configs.errors import InputError
from trainlane.configs.problems import suggest
from trainlane.configs.user_dirs import user_path
from trainlane.core.kube.exec_plugin import ExecPluginAuth


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str
    verify: ssl.SSLContext
    auth: httpx.Auth | None
    in_pod: bool


def find_connection(context: str | None = None) -> Connection:
    """Return the connection of a context: by default, of the current one."""
    try:
        config = _find_config(context)
        user = config.user or User()
        verify, auth = verify_cluster(config.cluster, user, config.abs_file), user_auth(user)
        if user.exec and not (user.token or user.token_file):
            auth = ExecPluginAuth(user.exec, Path(config.abs_file(".")).absolute(), verify)
    except (ConfigError, OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"cannot use the Kubernetes configuration: {error}; set KUBECONFIG to your cluster's file"
        ) from None
    return Connection(config.cluster.server, config.namespace, verify, auth, in_pod=not config.fname)


def _find_config(context: str | None) -> SingleConfig:
    """Load KUBECONFIG's files merged, else ~/.kube/config, else the pod's account, as kubectl does."""
    chosen = os.environ.get("KUBECONFIG")
    paths = [user_path(name) for name in (chosen or "~/.kube/config").split(os.pathsep) if name]
    files = [_read_config(path) for path in paths if os.access(path, os.R_OK)]
    if not files and not chosen and "KUBERNETES_SERVICE_HOST" in os.environ:
        files = [KubeConfig.from_service_account()]
    if not files:
        raise ConfigError(f"{' and '.join(map(str, paths))} cannot be read")
    known = [name for file in files for name in file.contexts]
    if context and context not in known:
        raise ConfigError(
            f"it has no context {context!r}, which the cluster file names; {suggest(context, known)}"
        )
    current = context or next((file.current_context for file in files if file.current_context), None)
    found = KubeConfig(
        clusters={name: cluster for file in reversed(files) for name, cluster in file.clusters.items()},
        contexts={name: context for file in reversed(files) for name, context in file.contexts.items()},
        users={name: user for file in reversed(files) for name, user in file.users.items()},
        fname=next((file.fname for file in files if current in file.contexts), None),
    ).get(current)
    if found is None:
        raise ConfigError("it has no current context")
    return found


def _read_config(path: Path) -> KubeConfig:
    """Read one kubeconfig, which may lack sections: kubectl writes `null` for an empty one."""
    given = dict(yaml.safe_load(path.read_bytes()) or {})
    sections = {name: given.get(name) or [] for name in ("clusters", "contexts", "users")}
    return KubeConfig.from_dict(given | sections, fname=path)
