"""How a bundle, and the values given in the Argo UI, travel to the prepare step."""

import base64
import gzip
import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from trainlane.configs.errors import InputError
from trainlane.configs.plan import BUNDLE_FORMAT, EXPLAIN_STEPS, Bundle
from trainlane.configs.resolve.overrides import mapping, names_a_param
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION
from trainlane.core.records.labels import submitter

BUNDLE_VARIABLE = "TRAINLANE_STEP_BUNDLE"
# What a drop-down shows until it is touched. A text field is empty.
AS_IN_THE_FILE = "as in the file"
EXPLAIN_FIELD = "explain"
# A variable may hold 128 KiB, and Argo copies the whole template into one more.
MAX_ENCODED_BYTES = 110_000


def encode(bundle: Bundle) -> str:
    """Return the bundle as base64, which has no `{{` for Argo to expand and no `$` for Kubernetes."""
    document = bundle.model_dump(exclude_defaults=True) | bundle.model_dump(
        include={"format_version", "version"}
    )
    encoded = base64.b64encode(gzip.compress(json.dumps(document).encode(), mtime=0)).decode()
    if len(encoded) > MAX_ENCODED_BYTES:
        raise InputError(
            f"the pipeline packs to {len(encoded):,} bytes and a Workflow carries {MAX_ENCODED_BYTES:,}; "
            "move long commands into a folder under `code`, and give the cluster a `store`"
        )
    return encoded


def encode_cluster(cluster: Cluster) -> str:
    """Return a bundle with no pipeline, for a step that needs only the cluster's settings."""
    return encode(Bundle(pipeline={}, profiles={}, cluster=cluster))


def decode(encoded: str) -> Bundle:
    document = json.loads(gzip.decompress(base64.b64decode(encoded)))
    try:
        if document["format_version"] <= BUNDLE_FORMAT:
            return Bundle.model_validate(document)
    except ValidationError:
        pass
    raise InputError(
        f"this run comes from trainlane {document['version']}, which the steps' image ({VERSION}) does not "
        f"understand; build the image from {document['version']} and set the cluster file's `image`"
    )


def node_fields(pipeline: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each job's node-count field in the Argo UI, with the job. `nodes` is `train`'s."""
    jobs = list(mapping(pipeline.get("jobs")))
    return {"nodes" if job == "train" or len(jobs) == 1 else f"{job}-nodes": job for job in jobs}


def has_explain_field(bundle: Bundle) -> bool:
    """Return whether the UI's field `explain` is ours. A param of that name keeps it."""
    return f"params.{EXPLAIN_FIELD}" not in bundle.overrides and not names_a_param(
        EXPLAIN_FIELD, bundle.pipeline
    )


def _explain_steps(text: str) -> int | None:
    words = {"true": EXPLAIN_STEPS, "yes": EXPLAIN_STEPS, "false": None, "no": None}
    if (word := text.strip().lower()) in words:
        return words[word]
    if not re.fullmatch("[0-9]{1,9}", word):
        raise InputError(f"the field {EXPLAIN_FIELD} is {text!r}; give true, or a number of steps")
    return int(word) or None


def with_form_values(bundle: Bundle, workflow: Mapping[str, Any]) -> Bundle:
    """Add the values given in the Argo UI to the bundle's overrides.

    They are read from the Workflow itself, since Argo and Kubernetes rewrite text on its way to a pod.
    """
    paths = {name: f"jobs.{job}.nodes" for name, job in node_fields(bundle.pipeline).items()}
    given = {
        paths.get(parameter["name"], parameter["name"]): str(parameter["value"])
        for parameter in workflow["spec"].get("arguments", {}).get("parameters", [])
        if parameter.get("value") not in (None, "", AS_IN_THE_FILE)
    }
    if EXPLAIN_FIELD in given and has_explain_field(bundle):
        bundle = bundle.model_copy(update={"explain_steps": _explain_steps(given.pop(EXPLAIN_FIELD))})
    earlier = {name: text for name, text in bundle.overrides.items() if name not in given}
    # Whoever chooses an accelerator in a cluster's own UI means it to run there.
    sharding = None if "accelerator" in given else bundle.sharding
    origin = bundle.origin.model_copy(update={"user": submitter(workflow) or bundle.origin.user})
    return bundle.model_copy(update={"overrides": earlier | given, "sharding": sharding, "origin": origin})
