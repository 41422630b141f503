"""Install the rig's programs and data. Each part is redone only when its description changes."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.cluster.rig import models
from tests.cluster.rig.layout import (
    BIN,
    CRDS,
    LIBEXEC,
    NFS,
    OLDEST_PYTHON,
    RIG,
    ROOTFS,
    TORCH,
    RigError,
    call,
    locked,
    say,
)

APT = [
    *("buildah", "containernetworking-plugins", "mmdebstrap", "iproute2", "openssl", "curl", "python3-venv"),
    *("openmpi-bin", "chromium"),  # for the tests marked `real`
]
# Unpacked rather than installed, so that the host starts no service.
UNPACKED = {
    "containerd": ["usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr"],
    "docker-registry": ["usr/bin/docker-registry"],
    "busybox-static": ["bin/busybox"],
}
NFS_PACKAGES = [
    *("user-mode-linux", "nfs-common", "nfs-kernel-server", "rpcbind", "kmod", "netbase", "libtirpc-common"),
    *("libkmod2", "libtirpc3", "libwrap0", "libnsl2", "libevent-core-2.1-7", "libsqlite3-0", "libxml2"),
]
CONDA = [
    *("kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3"),
    *("etcd", "coredns", "runc", "argo-cli=4", "minio-server", "s5cmd"),
]
CONDA_PROGRAMS = {
    BIN: ["kubectl", "argo", "minio", "s5cmd"],
    LIBEXEC: [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubelet",
        "etcd",
        "coredns",
        "runc",
    ],
}
ROOT_FILESYSTEMS = {
    "base": ["--variant=apt", "--include=python3,python3-venv,git,ca-certificates"],
    "job": [
        "--variant=essential",
        "--include=python3,python-is-python3,libstdc++6,openmpi-bin,openssh-server,openssh-client,procps,mawk",
    ],
}
TORCH_PACKAGES = ["torch", "transformers", "numpy"]


@dataclass(frozen=True)
class GoModule:
    path: str
    version: str
    commands: list[str]
    crds: list[str]
    link_flags: str = ""
    symlinks: dict[str, str] = field(default_factory=dict)
    """Links of the module's repository that the build needs. A Go module's archive holds no links."""


ARGO, ARGO_VERSION = "github.com/argoproj/argo-workflows/v4", "v4.0.5"
GO_MODULES = {
    "argo": GoModule(
        ARGO,
        ARGO_VERSION,
        ["workflow-controller", "argoexec"],
        # The API server takes seconds to check each update of a Workflow against the full CRDs.
        ["manifests/base/crds/minimal/argoproj.io_*.yaml"],
        f"-X {ARGO}.version={ARGO_VERSION}",
        {"workflow/executor/osspecific/signal_linux.go": "signal_darwin.go"},
    ),
    "training-operator": GoModule(
        "github.com/kubeflow/training-operator",
        "v1.9.4",
        ["training-operator.v1"],
        ["manifests/base/crds/*_pytorchjobs.yaml", "manifests/base/crds/*_paddlejobs.yaml"],
    ),
    "mpi-operator": GoModule(
        "github.com/kubeflow/mpi-operator", "v0.8.2", ["mpi-operator"], ["manifests/base/*_mpijobs.yaml"]
    ),
}


def unsupported() -> str | None:
    """Why this platform has no builds of the programs, or None if it has."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return f"its programs are built for Linux on x86-64, not {sys.platform} on {platform.machine()}"
    if not shutil.which("apt-get"):
        return "some of its programs are Debian packages, and this system has no apt-get"
    return None


def everything() -> None:
    for folder in (BIN, LIBEXEC, CRDS, ROOTFS):
        folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(max_workers=8) as pool:
        # Side by side, because each waits for downloads about as long as it computes.
        work = [pool.submit(once, name, module, partial(_go, module)) for name, module in GO_MODULES.items()]
        work.append(pool.submit(once, "conda", (CONDA, CONDA_PROGRAMS), _conda))
        _apt()
        work.append(pool.submit(_debian_files))
        once("torch", TORCH_PACKAGES, _torch)
        once("models", models.DESCRIPTION, models.fill_hub)
        for part in work:
            part.result()
    # After the other, since two micromambas would wait for each other's lock.
    once("python", OLDEST_PYTHON.name, partial(conda_environment, OLDEST_PYTHON, "python=3.8"))


def once(name: str, description: object, action: Callable[[], object]) -> None:
    """Do `action` unless it was last done for the same description."""
    stamp = RIG / "installed" / name
    with locked(f"install-{name}"):
        if stamp.exists() and stamp.read_text() == repr(description):
            return
        say(f"installing {name}")
        began = time.monotonic()
        stamp.unlink(missing_ok=True)
        action()
        stamp.parent.mkdir(exist_ok=True)
        stamp.write_text(repr(description))
        say(f"installed {name} in {time.monotonic() - began:.0f} s")


def _require(program: str, where: str) -> None:
    if not shutil.which(program):
        raise RigError(f"`{program}` is not on PATH, and the test cluster is installed with it: see {where}")


def _apt() -> None:
    # The system is asked each time: the rig's folder may outlive the packages, as a CI cache does.
    with locked("apt"):
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *APT]
        if subprocess.run(query, capture_output=True, text=True).stdout.split() != ["installed"] * len(APT):
            say("installing Debian packages")
            call("apt-get", "update")
            command = ["apt-get", "install", "--yes", "--no-install-recommends", "-oDPkg::Lock::Timeout=300"]
            call(*command, *APT, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def _debian_files() -> None:
    once("unpacked", UNPACKED, _unpack)
    once("nfs", NFS_PACKAGES, _unpack_nfs)
    for name, options in ROOT_FILESYSTEMS.items():
        bootstrap = partial(call, "mmdebstrap", *options, "bookworm", ROOTFS / f"{name}.tar")
        once(f"rootfs-{name}", options, bootstrap)


def _unpack() -> None:
    with locked("apt"), tempfile.TemporaryDirectory() as scratch:
        call("apt-get", "update")
        call("apt-get", "download", *UNPACKED, cwd=scratch)
        for package, programs in UNPACKED.items():
            call("dpkg-deb", "--extract", next(Path(scratch).glob(f"{package}_*.deb")), scratch)
            for program in programs:
                (LIBEXEC / Path(program).name).unlink(missing_ok=True)
                shutil.copy(Path(scratch, program), LIBEXEC)


def _unpack_nfs() -> None:
    shutil.rmtree(NFS, ignore_errors=True)
    with locked("apt"), tempfile.TemporaryDirectory() as scratch:
        call("apt-get", "update")
        call("apt-get", "download", *NFS_PACKAGES, cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            call("dpkg-deb", "--extract", package, NFS)
    (NFS / "sbin/mount.nfs").chmod(0o755)  # not setuid on the host
    (NFS / "sbin/modprobe").unlink()  # a link to the host's /bin
    (NFS / "sbin/modprobe").symlink_to("../bin/kmod")
    (NFS / "lib/modules").symlink_to("../usr/lib/uml/modules")


def conda_environment(prefix: Path, *packages: str) -> None:
    _require("micromamba", "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html")
    shutil.rmtree(prefix, ignore_errors=True)
    call(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        prefix,
        "--override-channels",
        "-c",
        "conda-forge",
        *packages,
    )


def _conda() -> None:
    prefix = RIG / "conda"
    conda_environment(prefix, *CONDA)
    for folder, programs in CONDA_PROGRAMS.items():
        for program in programs:
            (folder / program).unlink(missing_ok=True)
            (folder / program).symlink_to(prefix / "bin" / program)


def go_source(module: str) -> Path:
    """Download `PATH@VERSION`, and return its folder."""
    _require("go", "https://go.dev/doc/install")
    return Path(json.loads(call("go", "mod", "download", "-json", module, cwd=RIG))["Dir"])


def go_install(*packages: str, link_flags: str = "", cwd: Path = RIG) -> None:
    # Static, because argoexec runs inside other images. Without inlining and debug data, to compile sooner.
    env = os.environ | {"CGO_ENABLED": "0", "GOBIN": str(LIBEXEC), "GOGC": "400"}
    flags = ["-gcflags=all=-l -dwarf=false", f"-ldflags=-s -w {link_flags}".strip()]
    call("go", "install", *flags, *packages, env=env, cwd=cwd)


def _go(module: GoModule) -> None:
    source = go_source(f"{module.path}@{module.version}")
    if module.symlinks:
        copy = RIG / "go" / source.name
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy)
        for link, target in module.symlinks.items():
            (copy / link).symlink_to(target)
        go_install(*(f"./cmd/{name}" for name in module.commands), link_flags=module.link_flags, cwd=copy)
        shutil.rmtree(copy)
    else:
        packages = [f"{module.path}/cmd/{name}@{module.version}" for name in module.commands]
        go_install(*packages, link_flags=module.link_flags)
    for pattern in module.crds:
        for crd in source.glob(pattern):
            shutil.copyfile(crd, CRDS / crd.name)


def _torch() -> None:
    """Debian's Python, because the job image has the same one and so can use this folder as it is."""
    python = TORCH / "bin/python"
    call("/usr/bin/python3", "-m", "venv", TORCH)
    call(python, "-m", "pip", "install", "uv")  # unpacks these gigabytes several times faster than pip
    call(
        TORCH / "bin/uv",
        "pip",
        "install",
        "--python",
        python,
        "--no-cache",
        "--system-certs",
        *TORCH_PACKAGES,
    )
    # Pods mount the folder read-only, so write the bytecode of what training imports now.
    warm_up = (
        "import torch._dynamo, torch.distributed.run, torch.distributed.checkpoint, torch.utils.data;"
        "from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM, GPT2Tokenizer"
    )
    call(python, "-c", warm_up, env={k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"})
