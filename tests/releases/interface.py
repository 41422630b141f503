"""Lists every name that users depend on, one to a line."""

import inspect
import json
import tempfile
from pathlib import Path

import click
from click.testing import CliRunner

import trainlane
from trainlane import components
from trainlane.cli.main import main

PIPELINE = """
name: p
params: {MBS: 1}
jobs: {build: {once: true, run: x}, train: {run: x}, evaluate: {run: x}}
schedule: {cron: "@daily"}
"""


def interface():
    return sorted({*_commands(), *_keys(), *_argo_names(), *_built_ins(), *_python_api()})


def _printed(*arguments):
    return json.loads(CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False).stdout)


def _commands():
    context = click.Context(main)
    for name in (*main.list_commands(context), "step"):
        yield f"command {name}"
        for parameter in main.get_command(context, name).params:
            for flag in parameter.opts if isinstance(parameter, click.Option) else ["ARGUMENT"]:
                yield f"command {name} {flag}"
                yield from (f"command {name} {flag} {it}" for it in getattr(parameter.type, "choices", ()))


def _keys():
    for document in ("pipeline", "accelerator", "cluster"):
        schema = _printed("schema", document)
        yield from (f"key {document}{path}" for path in _paths(schema, schema["$defs"]))


def _paths(schema, definitions):
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from _paths(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    yield from (f" = {value}" for value in schema.get("enum", ()))
    yield from (f".{key}" for key in schema.get("propertyNames", {}).get("enum", ()))
    for member in (*schema.get("anyOf", ()), schema.get("items")):
        yield from _paths(member, definitions)
    for key, inner in {"*": schema.get("additionalProperties"), **schema.get("properties", {})}.items():
        yield from (f".{key}{path}" for path in ["", *_paths(inner, definitions)] if inner)


def _argo_names():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.yaml").write_text(PIPELINE)
        pipeline = _printed("render", f"{folder}/p.yaml")["items"][0]["spec"]
    yield from (f"form field {field['name']}" for field in pipeline["arguments"]["parameters"])
    yield from (f"pipeline {name}" for name in _template_names(pipeline))
    installed = next(it for it in _printed("install", "--print")["items"] if it["kind"] == "WorkflowTemplate")
    yield from (f"{installed['metadata']['name']} {name}" for name in _template_names(installed["spec"]))


def _template_names(spec):
    for template in spec["templates"]:
        name = template["name"]
        yield name
        steps = [
            *template.get("dag", {}).get("tasks", ()),
            *(it for row in template.get("steps", ()) for it in row),
        ]
        yield from (f"{name} step {step['name']}" for step in steps)
        for side in ("inputs", "outputs"):
            yield from (f"{name} {side} {it['name']}" for it in template.get(side, {}).get("parameters", ()))


def _built_ins():
    for kind in ("recipes", "accelerators"):
        yield from (f"{kind} {it['name']}" for it in _printed(kind)[kind])


def _python_api():
    for module in (trainlane, components):
        for name in module.__all__:
            yield f"python {module.__name__}.{name}"
            if inspect.isfunction(function := getattr(module, name)):
                yield from (
                    f"python {module.__name__}.{name}({it})" for it in inspect.signature(function).parameters
                )
