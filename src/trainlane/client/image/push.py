"""Builds the steps' image of this installation on a base image, and pushes it."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from trainlane.client.image import layers, wheels
from trainlane.client.image.base import USUAL_PATH, Runtime, default_base, read_runtime
from trainlane.client.image.layers import Layer
from trainlane.client.image.reference import Reference
from trainlane.client.image.registry import CONFIG, INDEX, LAYER, MANIFEST, Document, Repository, descriptor
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.pod_patch import STEPS_UID
from trainlane.configs.version import VERSION
from trainlane.core.atomic import write_json
from trainlane.core.http.response import expected_shape
from trainlane.core.records.contracts import digest
from trainlane.steps.staging.progress import progress_bar

PLATFORMS = tuple(f"linux/{architecture}" for architecture in wheels.MACHINES)
_SOURCE_LABEL, _BASE_LABEL = "trainlane/source", "org.opencontainers.image.base.name"
Log = Callable[[str], None]


@dataclass(frozen=True)
class Pushed:
    image: str
    platforms: list[str]
    sent_bytes: int
    """Of layers and configurations."""


def push(name: str, log: Log, base: str | None = None, platforms: Sequence[str] = ()) -> Pushed:
    """Push the image, unless its tag holds it already. A tag that holds anything else is never replaced.

    Without `platforms`, it is for each of PLATFORMS that the base has.
    """
    target, origin = Reference.parse(name), Reference.parse(base or default_base())
    if not target.host or target.digest:
        raise InputError(
            f"{target}: give a registry and no digest, as in registry.example.com/team/trainlane"
        )
    if unknown := set(platforms) - set(PLATFORMS):
        raise InputError(f"--platform {min(unknown)}: give {' or '.join(PLATFORMS)}")
    tag = target.tag or VERSION
    target, repository = replace(target, tag=tag), Repository(target, to_write=True)
    with (
        expected_shape("an image's manifest"),
        tempfile.TemporaryDirectory(prefix="trainlane-image-") as scratch,
    ):
        if held := repository.manifest(tag):
            return _already_there(target, _images(repository, held), origin if base else None, platforms)
        build = _Build(origin, repository, Path(scratch), log)
        bases = build.bases(platforms)
        entries = [build.push(platform, *image) for platform, image in bases.items()]
        repository.put_manifest({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}, tag)
    return Pushed(str(target), list(bases), build.sent_bytes)


def is_absent(image: Reference) -> bool:
    """Return whether the image's registry says that it has no such tag. It is asked once."""
    return Repository(image, to_write=True, attempts=1).manifest(image.tag or VERSION) is None


def _images(repository: Repository, top: Document) -> dict[str, tuple[Document, Document]]:
    """Return the manifest and configuration for each of our platforms that an index or a manifest has."""
    found = [top]
    if "manifests" in top:
        ours = (entry for entry in top["manifests"] if _platform(entry.get("platform", {})) in PLATFORMS)
        found = [repository.manifest(entry["digest"]) or {} for entry in ours]
    images = ((manifest, repository.config(manifest)) for manifest in found)
    return {
        _platform(config): (manifest, config) for manifest, config in images if _platform(config) in PLATFORMS
    }


def _platform(described: Document) -> str:
    return f"{described.get('os')}/{described.get('architecture')}"


def _already_there(
    target: Reference,
    images: dict[str, tuple[Document, Document]],
    base: Reference | None,
    wanted: Sequence[str],
) -> Pushed:
    ours = {_SOURCE_LABEL: layers.own_digest()} | ({_BASE_LABEL: str(base)} if base else {})
    labels = [config.get("config", {}).get("Labels") or {} for _, config in images.values()]
    if not labels or not all(each.items() >= ours.items() for each in labels) or set(wanted) - images.keys():
        raise WorkError(
            f"{target} exists, and is from other code, on another base or for other platforms. Nodes keep "
            f"what they have pulled, so a tag is never replaced: push to another, such as {target}-2, and "
            "give that as the cluster file's `image`"
        )
    return Pushed(str(target), list(images), 0)


class _Build:
    def __init__(self, base: Reference, target: Repository, scratch: Path, log: Log) -> None:
        self._base, self._target, self._scratch, self._log = base, target, scratch, log
        self._source, self._wanted = Repository(base), wheels.requirements()
        self._cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trainlane/image")
        self.sent_bytes = 0

    def bases(self, platforms: Sequence[str]) -> dict[str, tuple[Document, Document]]:
        try:
            top = self._source.manifest(self._base.digest or self._base.tag or "latest")
        except WorkError as error:
            raise WorkError(
                f"cannot read the base {self._base}: {error}. --base names a mirror's copy"
            ) from None
        if not top:
            raise InputError(f"there is no base image {self._base}")
        images = _images(self._source, top)
        if lacking := [each for each in platforms or (() if images else PLATFORMS) if each not in images]:
            raise InputError(f"the base {self._base} is not for {' or '.join(lacking)}")
        return {each: images[each] for each in PLATFORMS if each in (platforms or images)}

    def push(self, platform: str, manifest: Document, config: Document) -> Document:
        """Push one platform's image, and return its entry for the index."""
        if not all(layer["mediaType"].endswith("gzip") for layer in manifest["layers"]):
            raise InputError(f"the base {self._base} has layers that are not packed with gzip; give another")
        below = [
            {"mediaType": LAYER, "size": it["size"], "digest": it["digest"]} for it in manifest["layers"]
        ]
        variables = dict(each.split("=", 1) for each in config.get("config", {}).get("Env") or [])
        runtime = self._runtime(platform, below, variables.setdefault("PATH", USUAL_PATH))
        ours = [self._dependencies(platform, runtime), self._trainlane(runtime)]
        settings = self._scratch / "config.json"
        settings.write_text(json.dumps(self._config(config, variables, ours)))
        described = descriptor(CONFIG, settings.read_bytes())
        files = {described["digest"]: settings} | {layer.blob["digest"]: layer.file for layer in ours}
        blobs = [*below, *(layer.blob for layer in ours)]
        absent = [
            blob
            for blob in {it["digest"]: it for it in (*blobs, described)}.values()
            if not self._target.has(blob)
        ]
        files |= self._fetched(platform, [blob for blob in absent if blob["digest"] not in files])
        self.sent_bytes += _move(f"pushing {platform}", absent, files, self._target.upload)
        entry = self._target.put_manifest(
            {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": blobs}
        )
        return entry | {"platform": {key: config[key] for key in ("architecture", "os")}}

    def _config(self, base: Document, variables: dict[str, str], ours: list[Layer]) -> Document:
        variables = variables | {"PATH": f"{layers.PREFIX}/bin:{variables['PATH']}", "HOME": "/tmp"}
        variables |= {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
        labels = {_SOURCE_LABEL: layers.own_digest(), _BASE_LABEL: str(self._base)}
        return {
            **{key: base[key] for key in ("architecture", "os", "variant", "created") if key in base},
            "config": {
                "Env": [f"{name}={value}" for name, value in variables.items()],
                "User": f"{STEPS_UID}:{STEPS_UID}",
                "Cmd": ["trainlane", "--help"],
                "Labels": labels | {"org.opencontainers.image.version": VERSION},
            },
            "rootfs": {
                "type": "layers",
                "diff_ids": [*base["rootfs"]["diff_ids"], *(layer.diff_id for layer in ours)],
            },
            "history": [
                *(base.get("history") or [{} for _ in base["rootfs"]["diff_ids"]]),
                *({"created_by": "trainlane image push"} for _ in ours),
            ],
        }

    def _runtime(self, platform: str, blobs: list[Document], search_path: str) -> Runtime:
        known = self._cached("base.json", blobs, search_path)
        if not known.exists():
            files = self._fetched(platform, blobs)
            in_order = (files[blob["digest"]] for blob in blobs)
            write_json(known, asdict(read_runtime(str(self._base), in_order, search_path)))
        runtime = Runtime(**json.loads(known.read_text()))
        if not runtime.has_git:
            self._log(f"warning: {self._base} has no git for {platform}, so `git+` sources will fail")
        if not layers.can_compile(runtime):
            self._log(
                f"warning: {self._base} has Python {runtime.version} for {platform}, so the image gets no "
                "bytecode and each step starts seconds later; push with that version of Python to avoid it"
            )
        return runtime

    def _dependencies(self, platform: str, runtime: Runtime) -> Layer:
        settings = sorted(item for item in os.environ.items() if item[0].startswith("PIP_"))
        depends_on = (
            platform,
            runtime.version,
            runtime.glibc,
            layers.can_compile(runtime),
            self._wanted,
            settings,
        )
        file = self._cached("dependencies.tar.gz", *depends_on)
        if not file.exists():
            self._log(f"installing the dependencies for Python {runtime.version} on {platform}")
            root, architecture = self._scratch / "root", platform.removeprefix("linux/")
            wheels.install(
                self._wanted, self._wheels, runtime, architecture, layers.site_packages(root, runtime)
            )
            layers.pack(root, runtime, file)
        return Layer.read(file)

    @cached_property
    def _wheels(self) -> Path:
        wheels.build_wheels(self._wanted, self._scratch / "wheels")
        return self._scratch / "wheels"

    def _trainlane(self, runtime: Runtime) -> Layer:
        file = self._scratch / _digest_of(runtime.python)
        if not file.exists():
            layers.lay_out_trainlane(self._scratch / "root", runtime)
            layers.pack(self._scratch / "root", runtime, file)
        return Layer.read(file)

    def _fetched(self, platform: str, blobs: list[Document]) -> dict[str, Path]:
        files = {blob["digest"]: self._scratch / _digest_of(blob["digest"]) for blob in blobs}
        absent = [blob for blob in blobs if not files[blob["digest"]].exists()]
        _move(f"fetching the base for {platform}", absent, files, self._source.download)
        return files

    def _cached(self, name: str, *depends_on: object) -> Path:
        return self._cache / VERSION / f"{_digest_of(depends_on)}-{name}"


def _digest_of(value: object) -> str:
    return digest(value)[:24]


def _move(
    label: str,
    blobs: list[Document],
    files: dict[str, Path],
    transfer: Callable[[Document, Path, Callable[[int], None]], None],
) -> int:
    """Transfer blobs under one progress bar, and return their size."""
    done, total = 0, sum(int(blob["size"]) for blob in blobs)
    if blobs:
        with progress_bar(label) as progress:
            for blob in blobs:
                transfer(blob, files[blob["digest"]], lambda moved: progress(done + moved, total))  # noqa: B023
                done += blob["size"]
            progress(total, total)
    return total
