"""Build images, and put them on both nodes of the running cluster.

`trainlane image push` makes the steps' image, and buildah, confined, the others. A tag is a digest of all
that goes into the image. Layers travel through a registry inside the cluster, so a change to the source moves
one small layer.
"""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.cluster.rig import confine, install
from tests.cluster.rig.layout import (
    LIBEXEC,
    NODES,
    REGISTRY,
    REPOSITORY,
    RIG,
    ROOTFS,
    STATE,
    STORAGE,
    TORCH,
    call,
    confined_folder,
    locked,
    say,
)

WHEELS = RIG / "wheels"
LAST_STEPS_IMAGE = STATE / "steps-image"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    repository: str
    files: dict[str, bytes | Path]
    """The build context: small files by content, and large ones of the rig by path."""
    options: list[str] = field(default_factory=list)
    prepare: Callable[[Path], None] = lambda context: None
    publish: Callable[[str], None] | None = None
    """Puts the image of that name in the registry, in place of buildah."""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self.options).encode())
        for path, content in sorted(self.files.items()):
            known_by = content if isinstance(content, bytes) else content.stat().st_mtime_ns
            digest.update(repr((path, known_by)).encode())
        return f"{REGISTRY}/{self.repository}:{digest.hexdigest()[:12]}"


def _from_scratch(repository: str, source: Path, *instructions: str) -> Image:
    dockerfile = "\n".join(["FROM scratch", *instructions])
    return Image(repository, {"Dockerfile": dockerfile.encode(), source.name: source})


def busybox() -> Image:
    return _from_scratch(
        "busybox",
        LIBEXEC / "busybox",
        "COPY busybox /bin/",
        'RUN ["/bin/busybox", "sh", "-c", "/bin/busybox --install /bin && mkdir -m 1777 /tmp"]',
        "ENV PATH=/bin",
        'CMD ["sleep", "1000000"]',
    )


def argoexec() -> Image:
    return _from_scratch("argoexec", LIBEXEC / "argoexec", "COPY argoexec /bin/", "ENV PATH=/bin")


def job() -> Image:
    return _from_scratch(
        "job",
        ROOTFS / "job.tar",
        "ADD job.tar /",
        f"RUN mkdir -p /run/sshd && ln -s {TORCH}/bin/torchrun /usr/local/bin/",
        # As mpi-operator asks of an image: its keys arrive on a world-writable mount, and hosts are new.
        "RUN echo StrictModes no > /etc/ssh/sshd_config.d/mpi.conf && printf '%s\\n'"
        " 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' > /etc/ssh/ssh_config.d/mpi.conf",
        f"ENV PATH={TORCH}/bin:{SYSTEM_PATH} LANG=C.UTF-8",
        'CMD ["bash"]',
    )


def base() -> Image:
    """Stands in for the public base image, as a user's mirror would."""
    return _from_scratch(
        "base", ROOTFS / "base.tar", "ADD base.tar /", "RUN rm -r /usr/share/doc", f"ENV PATH={SYSTEM_PATH}"
    )


def steps() -> Image:
    """The product's own image, from the checkout as it is now."""
    return Image("trainlane", _source(), [base().name], publish=_push_steps)


def pushing_environment() -> dict[str, str]:
    """What `image push` needs in the cluster's network, which has no route to an index."""
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS), "NO_PROXY": "*", "no_proxy": "*"}
    return offline | {"XDG_CACHE_HOME": str(RIG / "cache"), "DOCKER_CONFIG": str(RIG / "no-logins")}


def _push_steps(name: str) -> None:
    wanted = _fetch_wheels(REPOSITORY)
    # `image push` reads the installed requirements, which an edit of pyproject.toml leaves behind.
    installed = {(each.name, each.specifier) for each in map(Requirement, metadata.requires("trainlane"))}
    if not installed >= {(each.name, each.specifier) for each in map(Requirement, wanted)}:
        call(sys.executable, "-m", "pip", "install", "--editable", REPOSITORY)
    _publish(base(), "gzip")
    push = [sys.executable, "-m", "trainlane", "image", "push", name, "--base", base().name]
    call(*confine.enter("net"), *push, env=os.environ | pushing_environment())


def steps_by_dockerfile() -> Image:
    """The same, as a team that builds its own would have it."""
    options = [
        *("--layers", "--file", "components/Dockerfile", "--volume", f"{WHEELS}:/wheels:ro"),
        *("--build-arg", f"BASE={base().name}", "--build-arg", "PIP_OPTIONS=--no-index --find-links /wheels"),
    ]
    return Image("trainlane-by-dockerfile", _source(), options, _prepare_steps)


def _source() -> dict[str, bytes | Path]:
    """What .dockerignore lets in, read once so that an edit during the build cannot belie the tag."""
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    roots = [root for line in lines if line.startswith("!") for root in REPOSITORY.glob(line[1:])]
    return {
        str(path.relative_to(REPOSITORY)): path.read_bytes()
        for root in roots
        for path in (root, *root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def _prepare_steps(context: Path) -> None:
    _build(base())
    _fetch_wheels(context)


def _fetch_wheels(source: Path) -> list[str]:
    """Fill WHEELS for the base image's Python and for ours, and return what the steps require."""
    script = (
        "import sys, tomllib; doc = tomllib.load(sys.stdin.buffer); project = doc['project'];"
        "extras = project['optional-dependencies'];"
        "print(*doc['build-system']['requires'], *project['dependencies'],"
        " *extras['pai'], *extras['trackers'], sep='\\n')"
    )
    wanted = call(
        TORCH / "bin/python", "-c", script, input=(source / "pyproject.toml").read_text()
    ).splitlines()
    fetch = ["-m", "pip", "wheel", "--wheel-dir", WHEELS, "--find-links", WHEELS, *wanted]
    for minor, python in {sys.version_info.minor: sys.executable, 11: TORCH / "bin/python"}.items():
        install.once(f"wheels-3.{minor}", wanted, partial(call, python, *fetch))
    return wanted


def provide(*images: Image) -> None:
    """Make sure that both nodes have these images."""
    for image in images:
        name = image.name
        loaded = STATE / "loaded" / Path(name).name
        if loaded.exists():
            continue
        with locked("images"):
            if loaded.exists():
                continue
            began = time.monotonic()
            _publish(image)
            for node in NODES:
                ctr = ["ctr", "--address", STATE / node / "containerd.sock", "--namespace", "k8s.io"]
                call(*confine.inside(), *ctr, "images", "pull", "--plain-http", name)
            _mark(loaded)
            say(f"{name} is on the nodes after {time.monotonic() - began:.0f} s")


def provide_steps(*, build: bool = True) -> str:
    """Return the name of the steps' image; without `build`, of the last one, if there is any."""
    if not build and LAST_STEPS_IMAGE.exists():
        return LAST_STEPS_IMAGE.read_text()
    image = steps()
    provide(image)
    LAST_STEPS_IMAGE.write_text(image.name)
    return image.name


def _publish(image: Image, compression: str = "zstd") -> None:
    pushed = STORAGE / "pushed" / Path(image.name).name
    if pushed.exists():
        return
    if image.publish:
        image.publish(image.name)
    else:
        _build(image)
        _buildah("push", "--tls-verify=false", f"--compression-format={compression}", image.name)
    _mark(pushed)


def _build(image: Image) -> None:
    built = STORAGE / "built" / Path(image.name).name
    if built.exists():
        return
    say(f"building {image.name}")
    context = STATE / "contexts" / image.repository
    shutil.rmtree(context, ignore_errors=True)
    for name, content in image.files.items():
        confined_folder((context / name).parent)
        if isinstance(content, bytes):
            (context / name).write_bytes(content)
        else:
            shutil.copy(content, context / name)
    image.prepare(context)
    _buildah("build", "--isolation=chroot", "--pull-never", "--tag", image.name, *image.options, cwd=context)
    shutil.rmtree(context)
    _mark(built)


def _buildah(*arguments: str, cwd: Path = STATE) -> None:
    call(*confine.inside(), "unshare", "--mount", "bash", STATE / "inside/buildah.sh", cwd, *arguments)


def _mark(stamp: Path) -> None:
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()
