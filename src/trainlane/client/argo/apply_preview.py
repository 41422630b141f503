"""How a pipeline differs from the one that is applied, in the terms of its files."""

import difflib
from contextlib import suppress
from dataclasses import dataclass

from trainlane.client.argo.apply import objection
from trainlane.client.argo.transport import Transport
from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.plan import Bundle
from trainlane.core.storage.packed_folders import key_of
from trainlane.pipelines.argo.manifest_yaml import dump
from trainlane.pipelines.argo.workflow import bundle_of
from trainlane.pipelines.origin import signed
from trainlane.pipelines.packing import pack


@dataclass(frozen=True)
class Preview:
    diff: str
    """Unified; empty for a pipeline that is new or the same, or whose template cannot be read."""
    needs_force: str | None
    """Why."""


def preview(transport: Transport, loaded: LoadedPipeline) -> Preview:
    template = transport.get("WorkflowTemplate", loaded.plan.pipeline.name)
    new, diff = pack(signed(loaded), upload=False), ""
    inputs = (planned for point in loaded.plan.runnable for planned in point.inputs.values())
    names = {key_of(planned): str(planned.spec.source) for planned in inputs}
    with suppress(InputError):
        old = template and bundle_of(template)
        lines = [_lines(old, names), _lines(new, names)] if old else [[], []]
        diff = "".join(difflib.unified_diff(lines[0], lines[1], "applied", "yours"))
    return Preview(diff, objection(template, new.origin.user))


def _lines(bundle: Bundle, folder_names: dict[str, str]) -> list[str]:
    shown = {"version": bundle.version, **bundle.model_dump(exclude_defaults=True)}
    shown["folders"] = {folder_names.get(key, key): each.sha256[:12] for key, each in bundle.folders.items()}
    return dump([shown]).splitlines(keepends=True)
