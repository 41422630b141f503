"""What Workflows and pods say about themselves, for `list`, cost tools and dashboards."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trainlane.configs.plan import Origin
from trainlane.core.records.contracts import PIPELINE_LABEL, JobRequest, digest

POINT_LABEL = "trainlane/point"
ACCELERATOR_LABEL = "trainlane/accelerator"
USER_LABEL = "trainlane/user"
VERSION_LABEL = "app.kubernetes.io/version"
ORIGIN_ANNOTATION = "trainlane/origin"
ARGO_PREFIX = "workflows.argoproj.io/"
# The best name first.
CREATOR_LABELS = tuple(f"{ARGO_PREFIX}creator{part}" for part in ("-preferred-username", "-email", ""))
CRON_LABEL = f"{ARGO_PREFIX}cron-workflow"
RESUBMITTED_LABEL = f"{ARGO_PREFIX}resubmitted-from-workflow"
# On a Workflow whose bundle is somebody else's: whoever applied the template, or submitted the first one.
COPY_LABELS = (f"{ARGO_PREFIX}workflow-template", RESUBMITTED_LABEL)


def label_value(text: str) -> str:
    """Return the text as Kubernetes allows it in a label. An address is spelled as Argo spells it."""
    allowed = re.sub(r"[^-_.A-Za-z0-9]", "-", text.replace("@", ".at."))
    if text.isascii() and len(allowed) <= 63 and (value := allowed.strip("-_.")):
        return value
    return f"{allowed[:54]}-{digest(text)[:8]}".lstrip("-_.")  # or all Chinese names would be one


def user_label(user: str | None) -> dict[str, str]:
    return {USER_LABEL: label_value(user)} if user else {}


def job_labels(request: JobRequest) -> dict[str, str]:
    return {
        PIPELINE_LABEL: request.pipeline,
        POINT_LABEL: label_value(request.point),
        ACCELERATOR_LABEL: label_value(request.job.accelerator),
        **user_label(request.user),
    }


def submitter(workflow: Mapping[str, Any]) -> str | None:
    """Return who started a Workflow from a template or as a copy of another, if Argo Server knows."""
    labels = workflow.get("metadata", {}).get("labels") or {}
    if CRON_LABEL in labels or labels.keys().isdisjoint(COPY_LABELS):
        return None
    return next(filter(None, map(labels.get, CREATOR_LABELS)), None)


def origin_of(found: Mapping[str, Any]) -> Origin:
    """Return what the metadata of a Workflow or a template says of its origin."""
    labels, annotations = (found["metadata"].get(part) or {} for part in ("labels", "annotations"))
    origin = Origin(user=labels.get(USER_LABEL))
    with suppress(ValueError):  # absent, or edited
        origin = Origin.model_validate_json(annotations.get(ORIGIN_ANNOTATION, ""), extra="ignore")
    return origin.model_copy(update={"user": submitter(found) or origin.user})
