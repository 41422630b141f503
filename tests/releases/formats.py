"""Lists every key of what a release stores or sends to its steps, one to a line.

Unlike the names of the interface these may go, with a migration. Any change needs a new version, because
the version is the tag of the steps' image.
"""

import contextlib
import importlib
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel

PIPELINE = """
name: p
code: {SRC: ./src}
jobs: {train: {run: 'echo {\\"step\\": 1, \\"loss\\": 1, \\"step_time_s\\": 1}'}}
"""


def formats():
    return sorted({*_records(), *_files_without_a_model()})


def _records():
    for package in ("core", "analysis", "steps"):
        path = importlib.import_module(f"trainlane.{package}").__path__
        for module in pkgutil.walk_packages(path, f"trainlane.{package}."):
            with contextlib.suppress(ImportError):  # it needs an extra
                importlib.import_module(module.name)
    for model in _subclasses(BaseModel):
        if not model.__module__.startswith("trainlane.") or "format_version" not in model.model_fields:
            continue
        yield f"{model.__name__} format {model.model_fields['format_version'].default}"
        schema = model.model_json_schema()
        for name, definition in {model.__name__: schema, **schema.get("$defs", {})}.items():
            yield from (f"{name}.{key}" for key in definition.get("properties", ()))


def _subclasses(model):
    for subclass in model.__subclasses__():
        yield from (subclass, *_subclasses(subclass))


def _files_without_a_model():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.yaml").write_text(PIPELINE)
        Path(folder, "src").mkdir()
        Path(folder, "src/file").touch()
        command = [sys.executable, "-m", "trainlane", "run", "p.yaml", "--volume=volume"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for name, pattern in {"history": "history/p/runs/*.json", "manifest": "code/src/*.json"}.items():
            (path,) = Path(folder, "volume").glob(pattern)
            document = json.loads(path.read_text())
            yield f"{name} format {document['format_version']}"
            found = (re.sub(r"\.[0-9a-f]{12}\b", ".ID", name + key) for key in keys(document))
            yield from (key for key in found if not re.search(r"\.(values|environments)\.", key))  # data


def keys(document, path=""):
    """The path of every value in a JSON document. A list's items share one."""
    items = document.items() if isinstance(document, dict) else []
    items = [("", item) for item in document] if isinstance(document, list) else items
    return {path}.union(*(keys(value, f"{path}.{key}") for key, value in items))
