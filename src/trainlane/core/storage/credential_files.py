"""Recognizes the files that hold credentials, by their names or by their content."""

import os
import re
from pathlib import Path

from trainlane.configs import credentials
from trainlane.core.quick_search import quick_search

_NAMES = re.compile(
    r"(?:^|/)(?:"
    r"\.env(?:\.(?!(?:[^/]*\.)?(?:example|sample|template|dist|defaults)$)[^/]+)?|\.envrc"
    r"|[._]netrc|\.git-credentials|\.pypirc|\.npmrc|\.pgpass|\.vault-token|\.dockercfg|\.docker/config\.json"
    r"|\.ossutilconfig|\.s3cfg|\.boto|\.passwd-(?:ossfs|s3fs)|rclone\.conf|kaggle\.json"
    r"|(?:[^/]*\.)?kubeconfig(?:\.ya?ml)?|application_default_credentials\.json"
    r"|\.?huggingface/(?:token|stored_tokens)|\.modelscope/credentials(?:/.+)?"
    r"|(?:credentials|secrets)\.(?:json|ya?ml|toml)"
    r"|\.(?:aws|aliyun|alibabacloud|kube|ssh|gnupg)/.+"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|[^/]+\.(?:p12|pfx|ppk|jks)"
    r")$"
)
# PEM with a body, also inside JSON, so that a program which only mentions the heading is kept.
_PEM_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]){0,80}"
    rb"(?:[A-Za-z0-9+/]{16}|Proc-Type: |Version: |Comment: )"
)
_KUBECONFIG_KEY = re.compile(rb'client-key-data"?: *"?LS0t')
_ASSIGNMENT = re.compile(r"""(?m)^(?:export )?(\w+)=["']?([^\s"']+)""")
_READ_BYTES = 64 * 1024


def has_credential_name(file: Path, root: Path) -> bool:
    """Return whether a file below `root`, or the file that it links to, is named as a credential is."""
    names = [file.relative_to(root).as_posix(), *([os.path.realpath(file)] if file.is_symlink() else [])]
    return any(map(_NAMES.search, names))


def holds_credential(file: Path) -> bool:
    """Return whether a file has a private key early on, or is small and has a token or a password."""
    try:
        with file.open("rb") as content:
            start = content.read(_READ_BYTES)
    except OSError:  # then it cannot be copied either, and that is reported there
        return False
    if _PEM_KEY.search(start) or _KUBECONFIG_KEY.search(start):
        return True
    text = start.decode("latin-1")
    if len(start) == _READ_BYTES or not quick_search(credentials.MAY_ASSIGN_ONE)(text):
        return False
    assigned = _ASSIGNMENT.findall(text) if file.suffix == ".env" else []
    return credentials.shows_token(text) or any(credentials.credential_in(*each) for each in assigned)
