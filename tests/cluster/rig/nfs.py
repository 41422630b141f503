"""A real NFS on any host: User-mode Linux is a kernel that runs as a process, and has server and client.

The guest sees the host's files read-only, and has no network but its loopback. That kernel signals whole
process groups when it fails, so it has a session and a PID namespace of its own. It is never powered off
from within: we end the namespace once the command has ended.
"""

import os
import shlex
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.rig.layout import NFS, NO_METADATA, RigError, call

GUEST_VARIABLE = "TRAINLANE_RIG_NFS"
EXPORTS = Path("/run/exports")
INIT = Path(__file__).with_name("inside") / "nfs.sh"
CONFINED = [
    *("setpriv", "--pdeathsig=KILL", "unshare", "--user", "--map-root-user"),
    *("--mount", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"),
]
_KERNEL = [NFS / "usr/bin/linux.uml", "mem=2G", "rootfstype=hostfs", "rootflags=/", "ro", "con=null"]


def run(command: list[str], path: str) -> int:
    """Boot the guest, run the command there in this folder, and return its status."""
    last_line = uuid.uuid4().hex
    variables = {GUEST_VARIABLE: str(NFS), "PATH": path, "LANG": "C.UTF-8", "TERM": "dumb", **NO_METADATA}
    words = ["env", f"--chdir={Path.cwd()}", *map("=".join, variables.items()), "sh", "-e", str(INIT)]
    with tempfile.TemporaryDirectory(dir=NFS) as scratch:
        init, console = Path(scratch, "init"), Path(scratch, "console")
        init.write_text(f"#!/bin/sh\nexec {shlex.join([*words, last_line, *command])}\n")
        init.chmod(0o755)
        reading, writing = os.pipe()
        options = [f"init={init}", f"uml_dir={scratch}", "con0=null,fd:1", f"con1=null,fd:{writing}"]
        with console.open("w") as messages:
            guest = subprocess.Popen(
                # Under a shell, since process 1 of a namespace ignores the signal by which it would abort.
                [*CONFINED, "sh", "-c", 'ulimit -c 0; "$@"; exit', "sh", *_KERNEL, *options],
                stdin=subprocess.DEVNULL,
                stdout=messages,
                stderr=messages,
                pass_fds=[writing],
                start_new_session=True,
            )
        os.close(writing)
        try:
            with os.fdopen(reading, errors="replace") as output:
                for line in output:
                    text, ended, status = line.partition(last_line)
                    print(text, end="", flush=True)
                    if ended:
                        return int(status)
        finally:
            guest.kill()
            guest.wait()
        raise RigError(f"User-mode Linux did not finish the command:\n{console.read_text()[-3000:]}")


@contextmanager
def clients(version: str, export: str = "open") -> Iterator[list[Path]]:
    """In the guest: yield three mounts of a new folder, each with its own caches, as nodes have.

    All other options are the defaults. The export `squashed` has `root_squash`.
    """
    served = Path(tempfile.mkdtemp(dir=EXPORTS / export))
    served.chmod(0o1777)
    source = served if version == "3" else "/" / served.relative_to(EXPORTS)
    mounts = [Path(tempfile.mkdtemp(prefix=f"{node}-")) for node in "abc"]
    options = f"vers={version},nosharecache" + (",nolock" if version == "3" else "")  # as Alibaba's driver
    for mount in mounts:
        call("mount.nfs", f"127.0.0.1:{source}", mount, "-o", options)
    try:
        yield mounts
    finally:
        call("umount", "--lazy", *mounts)
