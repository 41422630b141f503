"""A bundle as one Workflow, or as a WorkflowTemplate for the UI and for cron."""

from collections.abc import Mapping
from typing import Any

from hera.workflows import Container, Workflow, WorkflowTemplate
from hera.workflows import models as m

from trainlane.components.monitoring import labelled
from trainlane.configs.errors import InputError
from trainlane.configs.plan import Bundle, Origin, Plan
from trainlane.core.records import bundle_codec, contracts, labels
from trainlane.pipelines.argo import dag, form

_FIRST_STEPS = ("prepare", "pin-inputs")


def workflow(bundle: Bundle, plan: Plan, name: str | None = None, *, proven: bool = False) -> dict[str, Any]:
    settings = _settings(bundle, plan, proven)
    settings |= {"name": name} if name else {"generate_name": f"{plan.pipeline.name}-"}
    return _with_origin(Workflow(**settings).to_dict(), bundle)


def workflow_template(bundle: Bundle, plan: Plan) -> dict[str, Any]:
    settings = _settings(bundle, plan)
    runs = m.WorkflowMetadata(labels=settings["labels"])
    settings["labels"] = settings["labels"] | {labels.VERSION_LABEL: bundle.version}
    template = WorkflowTemplate(name=plan.pipeline.name, workflow_metadata=runs, **settings)
    return _with_origin(template.to_dict(), bundle)


def bundle_of(found: Mapping[str, Any]) -> Bundle:
    """Return the bundle that a Workflow ran, with the values that it was given in the UI."""
    spec = found.get("status", {}).get("storedWorkflowTemplateSpec") or found["spec"]
    for template in spec.get("templates", []):
        for variable in template.get("container", {}).get("env", []):
            if template["name"] in _FIRST_STEPS and variable["name"] == bundle_codec.BUNDLE_VARIABLE:
                return bundle_codec.with_form_values(bundle_codec.decode(variable["value"]), found)
    raise InputError(f"the Workflow {found['metadata'].get('name')} was not made from a pipeline file")


def _with_origin(made: dict[str, Any], bundle: Bundle) -> dict[str, Any]:
    """Add the origin where a list of objects shows it. Argo expands no `{{` there."""
    if bundle.origin != Origin():
        written = bundle.origin.model_dump_json(exclude_defaults=True)
        made["metadata"].setdefault("annotations", {})[labels.ORIGIN_ANNOTATION] = written
    return made


def _settings(bundle: Bundle, plan: Plan, proven: bool = False) -> dict[str, Any]:
    cluster, description = bundle.cluster, plan.pipeline.description
    kept_s, templates = cluster.workflows_kept_s(), dag.templates(bundle, plan, proven=proven)
    own = {contracts.PIPELINE_LABEL: plan.pipeline.name, **labels.user_label(bundle.origin.user)}
    own |= {contracts.RUN_LABEL: bundle.resumes} if bundle.resumes else {}
    return {
        "namespace": cluster.namespace,
        "labels": own,
        "annotations": {"workflows.argoproj.io/description": description} if description else None,
        "service_account_name": cluster.service_account,
        "arguments": form.fields(bundle, plan),
        "ttl_strategy": None if kept_s is None else m.TTLStrategy(seconds_after_completion=kept_s),
        "entrypoint": dag.ENTRYPOINT,
        "on_exit": dag.EXIT_HANDLER,
        "templates": [labelled(each, own) if isinstance(each, Container) else each for each in templates],
    }
