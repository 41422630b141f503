"""Fixtures of the tests on a real NFS: python -m tests.cluster.rig nfs -- pytest tests/nfs"""

import ctypes
import os
from contextlib import contextmanager

import pytest

from tests.cluster.rig import nfs
from tests.support.staging import open_lab
from trainlane.configs.schema.pod_patch import STEPS_UID

if nfs.GUEST_VARIABLE not in os.environ:
    collect_ignore_glob = ["*"]

PR_SET_SECUREBITS, NO_SETUID_FIXUP = 28, 4


@contextmanager
def as_the_steps_user():
    """Be that uid to the NFS server. Local files stay readable, and a program that we start is root."""
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_SECUREBITS, NO_SETUID_FIXUP, 0, 0, 0) == 0
    libc.setfsgid(STEPS_UID)
    libc.setfsuid(STEPS_UID)
    try:
        yield
    finally:
        libc.setfsuid(0)
        libc.setfsgid(0)


@pytest.fixture(
    params=[("3", "squashed"), pytest.param(("4.1", "open"), marks=pytest.mark.slow)], ids="-".join
)
def nodes(request):
    """The volume as each of three nodes sees it."""
    with nfs.clients(*request.param) as mounts, as_the_steps_user():
        yield mounts


@pytest.fixture
def lab(tmp_path, monkeypatch):
    yield from open_lab(tmp_path, monkeypatch)
