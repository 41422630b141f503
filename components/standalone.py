"""The steps with parameters of their own. `trainlane install` publishes these same templates."""

from hera.workflows import Container, Parameter

from trainlane.components.container import (
    STAGING,
    collecting_secrets,
    output,
    staging_secrets,
    step_container,
    training_secrets,
)
from trainlane.components.monitoring import labelled, of_a_job
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import bundle_codec


def download_model(cluster: Cluster) -> Container:
    """Stage a model on the volume. Takes `source`; gives `path` and `revision`."""
    return _staging("download-model", cluster)


def sync_dataset(cluster: Cluster) -> Container:
    """Stage a dataset on the volume. Takes `source`; gives `path` and `revision`."""
    return _staging("sync-dataset", cluster)


def fetch_code(cluster: Cluster) -> Container:
    """Stage code on the volume. Takes `source`; gives `path` and `revision`."""
    return _staging("fetch-code", cluster)


def train(cluster: Cluster) -> Container:
    """Run a job to its end. Takes `run`; gives `folder`, `output` and `checkpoints`."""
    site = Bundle(pipeline={}, profiles=load_profiles(cluster), cluster=cluster)
    step = step_container(
        "train",
        cluster,
        inputs=[
            Parameter(name="run", description="The bash command of every node. Write $$ as $$$$."),
            _optional("accelerator", "A profile's name.", "cpu"),
            _optional("nodes", "How many nodes; one by default."),
            _optional("devices", "Devices on each node; all by default."),
            _optional("image", "The container image; the profile's by default."),
            _optional("kind", "The job kind; the profile's by default."),
            _optional("model", "A path on the volume, which the job gets as $MODEL."),
            _optional("dataset", "A path on the volume, which the job gets as $DATA."),
            _optional("code", "A path on the volume, which the job gets as $SRC."),
            _optional("job", "Any other keys of a job, as YAML, such as {retries: 2, env: {MBS: 4}}."),
            _optional("name", "Begins the job's Kubernetes name, and names its history.", "custom"),
        ],
        outputs=[
            output("folder", "The job's folder, for `collect`."),
            output("output", "The job's OUTPUT_DIR."),
            output("checkpoints", "The job's CHECKPOINT_DIR."),
        ],
        values={"node": "{{node.name}}", "bundle": bundle_codec.encode(site)},
        secrets=training_secrets(cluster),
    )
    return labelled(of_a_job(step))


def collect(cluster: Cluster) -> Container:
    """Read a job's metrics, judge, upload and report. Takes `folder`; gives `metrics` and `status`."""
    step = step_container(
        "collect",
        cluster,
        inputs=[Parameter(name="folder", description="The `folder` that `train` gave.")],
        outputs=[
            output("metrics", "The summary, as JSON.", default="{}"),
            output("status", default="failed"),
        ],
        secrets=collecting_secrets(cluster),
    )
    return labelled(of_a_job(step))


def _staging(step: str, cluster: Cluster) -> Container:
    template = step_container(
        step,
        cluster,
        inputs=[
            Parameter(name="source", description="Such as hf://OWNER/NAME or oss://BUCKET/PREFIX."),
            _optional("revision", "A branch, tag or commit."),
            _optional("include", "Globs of the files to take, separated by commas."),
            _optional("exclude", "Globs of the files to leave out, separated by commas."),
            _optional("sha256", "The SHA-256 that the file at a plain URL must have."),
            _optional("extract", "true unpacks an archive.", "false"),
        ],
        outputs=[output("path", "The staged folder."), output("revision", "The commit or listing digest.")],
        values={"bundle": bundle_codec.encode_cluster(cluster)},
        secrets=staging_secrets(cluster),
        resources=STAGING,
    )
    return labelled(template)


def _optional(name: str, description: str, default: str = "") -> Parameter:
    return Parameter(name=name, description=description, default=default)
