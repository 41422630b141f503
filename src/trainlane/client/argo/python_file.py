"""The Hera workflows that a Python file defines."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from trainlane.client.argo.transport import API_VERSION, Manifest
from trainlane.configs.errors import InputError, TrainlaneError


def workflows_in(path: Path, parameters: Mapping[str, str]) -> list[Manifest]:
    """Run the file and return its Workflows; if it has none, one run of each template and CronWorkflow."""
    from hera.workflows import Workflow

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with _as_users_code(path):
        found = {id(value): value for value in _execute(path).values() if isinstance(value, Workflow)}
        manifests: list[Manifest] = [value.to_dict() for value in found.values()]
    if not manifests:
        raise InputError(
            f"{path} defines no Hera workflow at its top level; write `with Workflow(...) as w:` outside any "
            'function and outside `if __name__ == "__main__"`'
        )
    workflows = [manifest for manifest in manifests if manifest["kind"] == "Workflow"]
    workflows = workflows or [_one_run_of(manifest) for manifest in manifests]
    _set_parameters(path, workflows, parameters)
    return workflows


def _execute(path: Path) -> dict[str, object]:
    """Import the file under its own name, by which Hera's script runner finds its functions in a pod."""
    spec = importlib.util.spec_from_file_location(path.stem, path.absolute())
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return vars(module)


@contextmanager
def _as_users_code(path: Path) -> Iterator[None]:
    """Run a user's code inside the block.

    It can import its neighbours, what it prints stays out of `--json`, and its errors name its line.
    """
    sys.path.insert(0, str(path.absolute().parent))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except TrainlaneError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
        where = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(path.absolute().parent))


def _one_run_of(manifest: Manifest) -> Manifest:
    metadata = dict(manifest["metadata"])
    if name := metadata.pop("name", None):
        metadata["generateName"] = f"{name}-"
    spec = manifest["spec"].get("workflowSpec", manifest["spec"])
    return {"apiVersion": API_VERSION, "kind": "Workflow", "metadata": metadata, "spec": spec}


def _set_parameters(path: Path, workflows: list[Manifest], parameters: Mapping[str, str]) -> None:
    declared = [item for one in workflows for item in one["spec"].get("arguments", {}).get("parameters", [])]
    names = sorted({item["name"] for item in declared})
    if unknown := sorted(parameters.keys() - set(names)):
        raise InputError(
            f"--set {unknown[0]}: {path} has no such parameter; it has {', '.join(names) or 'none'}"
        )
    for item in declared:
        if item["name"] in parameters:
            item.pop("valueFrom", None)
            item["value"] = parameters[item["name"]]
