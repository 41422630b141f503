"""The fields that Submit shows in the Argo UI. One that is left alone overrides nothing."""

from collections.abc import Iterable

from hera.workflows import Parameter

from trainlane.configs.plan import Bundle, Plan
from trainlane.configs.resolve.overrides import declared
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.records.bundle_codec import AS_IN_THE_FILE, EXPLAIN_FIELD, has_explain_field, node_fields

_LONGEST_SHOWN = 200


def fields(bundle: Bundle, plan: Plan) -> list[Parameter]:
    points = plan.runnable
    swept = [
        name
        for point in points
        for name in point.params
        if name.isidentifier() and name not in Pipeline.model_fields
    ]
    params = dict.fromkeys([*declared(bundle.pipeline, "params"), *swept])
    has = bundle.cluster.accelerators
    accelerator = Parameter(
        name="accelerator",
        value=AS_IN_THE_FILE,
        enum=[
            AS_IN_THE_FILE,
            *(key for key, profile in bundle.profiles.items() if not has or profile.name in has),
        ],
        description=_in_the_file(point.accelerator for point in points),
    )
    nodes = [
        _text_field(name, (str(point.jobs[job].nodes) for point in points))
        for name, job in node_fields(bundle.pipeline).items()
    ]
    explain = Parameter(
        name=EXPLAIN_FIELD,
        value="",
        description="true, or a number of steps, for a short run that finds why chips differ.",
    )
    return [
        *([accelerator] if nodes else []),
        *nodes,
        *([explain] if nodes and has_explain_field(bundle) else []),
        *(
            _text_field(name, (point.params[name] for point in points if name in point.params))
            for name in params
        ),
    ]


def _text_field(name: str, values: Iterable[str]) -> Parameter:
    return Parameter(name=name, value="", description=f"{_in_the_file(values)}. Leave empty to keep that.")


def _in_the_file(values: Iterable[str]) -> str:
    shown = ", ".join(dict.fromkeys(values)) or "set for other accelerators only"
    shown = shown if len(shown) <= _LONGEST_SHOWN else f"{shown[:_LONGEST_SHOWN]}…"
    # Argo would expand a pair of braces here too.
    return f"In the file: {shown}".replace("{", "{\u200b")
