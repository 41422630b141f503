"""The cluster document: where to run. It names Secrets, and holds none."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from trainlane.configs.schema.cron import check_cron, check_timezone
from trainlane.configs.schema.fields import (
    Count,
    Currency,
    Duration,
    Name,
    ObjectName,
    StorageUrl,
    Strict,
    Text,
    Variable,
    check_duration,
    matching,
    refuse_credentials,
    seconds,
)
from trainlane.configs.schema.pai import Pai
from trainlane.configs.schema.pod_patch import Patch, patch_problems
from trainlane.configs.version import VERSION

AbsolutePath = Annotated[str, matching(r"/.*", "is not an absolute path")]
Address = Annotated[Text, AfterValidator(refuse_credentials)]


def _check_kept(text: str) -> str:
    return text if text == "forever" else check_duration(text)


class Argo(Strict):
    """How a laptop reaches Argo."""

    server: Address | None = None
    """Argo Server's address. Without it: `ARGO_SERVER` unless there is a `context`, else the kubeconfig."""
    artifacts: bool = False
    """The namespace has an artifact repository, so the report can open in the UI."""
    templates_only: bool = False
    """Its controller has `templateReferencing: Strict` or `Secure`, which allows a schedule no mutex."""


class Nfs(Strict):
    """An NFS export."""

    server: str
    """Its host name or address."""
    path: AbsolutePath = "/"
    """The exported folder."""


class Volume(Strict):
    """The shared volume: exactly one of `claim`, `nfs` and `host_path`."""

    claim: ObjectName | None = None
    """A ReadWriteMany PersistentVolumeClaim."""
    nfs: Nfs | None = None
    """An NFS export."""
    host_path: AbsolutePath | None = None
    """A folder that every node has mounted."""
    mount: AbsolutePath = "/mnt/trainlane"
    """Where containers see it."""

    @model_validator(mode="after")
    def _check_one_source(self) -> "Volume":
        if sum(source is not None for source in (self.claim, self.nfs, self.host_path)) != 1:
            raise ValueError("give exactly one of claim, nfs and host_path")
        return self

    def source(self) -> dict[str, Any]:
        """Return the part of a pod's volume that says where it comes from."""
        if self.nfs:
            return {"nfs": self.nfs.model_dump()}
        if self.host_path:
            return {"hostPath": {"path": self.host_path, "type": "Directory"}}
        return {"persistentVolumeClaim": {"claimName": self.claim}}


class Secrets(Strict):
    """Names of Secrets whose keys are environment variables."""

    storage: ObjectName | None = None
    """Credentials for OSS and S3."""
    hub: ObjectName | None = None
    """Tokens for Hugging Face, ModelScope and git."""
    pai: ObjectName | None = None
    """Credentials for PAI."""
    jobs: ObjectName | None = None
    """The values of the variables that jobs list under `secrets`."""


class Bucket(Strict):
    """How to reach one bucket."""

    endpoint: Address | None = None
    """Such as `oss-cn-wulanchabu-internal.aliyuncs.com`."""
    laptop_endpoint: Address | None = None
    """Used instead by everything but the steps' pods, where only they can reach `endpoint`."""
    addressing: Literal["virtual", "path", "domain"] | None = None
    """Where a request names the bucket: before the host (`virtual`), in the `path`, or nowhere, on a `domain`
    that is the bucket's own. By default `virtual` for OSS, OBS, COS and Amazon, and `path` for others."""
    region: str | None = None
    """Such as `cn-wulanchabu`."""
    anonymous: bool = False
    """Send no credentials."""


class Channel(Strict):
    """Somewhere to post notices."""

    type: Literal["dingtalk", "feishu", "wecom", "slack", "webhook"]
    """`dingtalk`, `feishu`, `wecom`, `slack` or `webhook`."""
    secret: ObjectName
    """A Secret with the key `URL`, and `SIGNING_KEY` if the robot checks signatures."""


def check_tracker_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("is not the address of a server, which starts with http:// or https://")
    return refuse_credentials(url)


class Mlflow(Strict):
    """An MLflow server to which each run is exported."""

    url: Annotated[Text, AfterValidator(check_tracker_url)]
    """Its address for pods. MLflow 3 allows a Service only by its full name, `NAME.NS.svc.cluster.local`."""
    secret: ObjectName | None = None
    """A Secret with `MLFLOW_TRACKING_TOKEN`, or `MLFLOW_TRACKING_USERNAME` and `MLFLOW_TRACKING_PASSWORD`."""


class Prune(Strict):
    """When and how far `prune` frees the volume by itself. `install` makes the CronWorkflow."""

    cron: Annotated[str, AfterValidator(check_cron)]
    """Five fields, as in `0 5 * * 0`, or `@weekly` and the like."""
    timezone: Annotated[str, AfterValidator(check_timezone)] = "UTC"
    """An IANA name, such as `Asia/Shanghai`."""
    older_than: Duration | None = None
    """As `--older-than`, and with its default."""
    keep: Count | None = None
    """As `--keep`."""
    checkpoints_older_than: Duration | None = None
    """As `--checkpoints-older-than`."""
    store_older_than: Duration | None = None
    """As `--store-older-than`. Without it, the store is left alone."""


class Cluster(Strict):
    """Where to run."""

    name: Name
    """Recorded with each result."""
    context: Annotated[Text, matching(r"\S.*", "is empty")] | None = None
    """The kubeconfig's context that reaches this cluster. Without it: the current one."""
    argo: Argo = Field(default_factory=Argo)
    """How to reach Argo."""
    namespace: ObjectName = "default"
    """Where Workflows and jobs are created."""
    service_account: ObjectName = "trainlane"
    """The account that the steps run as. `trainlane install` creates it."""
    volume: Volume
    """The shared volume."""
    image: str = f"trainlane:{VERSION}"
    """The steps' image. Without a tag, it gets the version of this command."""
    steps_patch: Patch = Field(default_factory=dict)
    """Merged into the steps' pod template, for tolerations, labels or resources. The container is `main`;
    Argo's are `init` and `wait`."""
    pod_security: Literal["restricted"] | None = None
    """`restricted` runs jobs as uid 65532 with no capability, as the steps run,
    to meet that Pod Security level."""
    pull_secrets: list[ObjectName] = Field(default_factory=list)
    """Image pull secrets of steps and jobs."""
    secrets: Secrets = Field(default_factory=Secrets)
    """Names of Secrets."""
    env: dict[Variable, Address] = Field(default_factory=dict)
    """Variables of every step and job, such as mirrors and proxies."""
    buckets: dict[str, Bucket] = Field(default_factory=dict)
    """How to reach each named bucket."""
    registries: dict[str, str] = Field(default_factory=dict)
    """Prefixes of image names, each with the prefix that replaces it, such as a registry in the VPC."""
    queue: ObjectName | None = None
    """The Volcano or Kueue queue of every job."""
    store: StorageUrl | None = None
    """An `oss://` or `s3://` prefix for logs, results and history, which laptops can read."""
    keep_workflows: Annotated[Text, AfterValidator(_check_kept)] | None = None
    """How long Argo keeps an ended Workflow and its pods, or `forever`. With a `store`, 7d by default."""
    prune: Prune | None = None
    """Free the volume on a schedule."""
    accelerators: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """The accelerators that this cluster has, each with any changes to its profile. All, if not given."""
    currency: Currency | None = None
    """The unit of the accelerators' `price_per_hour` and of all costs, such as `USD` or `CNY`."""
    notify: dict[Name, Channel] = Field(default_factory=dict)
    """Channels for notices, by the names that a pipeline's `notify.to` uses."""
    mlflow: Mlflow | None = None
    """Export each run there when it has ended."""
    pai: Pai | None = None
    """Run jobs on PAI-DLC."""

    @field_validator("steps_patch")
    @classmethod
    def _check_patch(cls, patch: dict[str, Any]) -> dict[str, Any]:
        if problems := patch_problems(patch, added_later=("wait",)):
            raise ValueError(
                "; ".join(f"{key.removeprefix('patch.')} {message}" for key, message in problems)
            )
        return patch

    @model_validator(mode="after")
    def _check_prune(self) -> "Cluster":
        if self.prune and self.prune.store_older_than and not self.store:
            raise ValueError("prune.store_older_than needs a `store`")
        if self.prune and self.argo.templates_only:
            raise ValueError(
                "`prune` runs a Workflow that has no template, which argo.templates_only forbids"
            )
        return self

    def workflows_kept_s(self) -> int | None:
        """Return None for no limit. With `templates_only` there is no default, as no run could lift it."""
        kept = self.keep_workflows or ("7d" if self.store and not self.argo.templates_only else "forever")
        return None if kept == "forever" else min(round(seconds(kept)), 2**31 - 1)

    def rewrite_image(self, image: str) -> str:
        """Return the image's name in this cluster's registry. The longest matching prefix wins."""
        prefix = max(
            (public for public in self.registries if image.startswith(public)), key=len, default=None
        )
        return image if prefix is None else self.registries[prefix] + image[len(prefix) :]

    def steps_image(self) -> str:
        tagged = ":" in self.image.rpartition("/")[2]
        return self.rewrite_image(self.image if tagged else f"{self.image}:{VERSION}")


def default_cluster() -> Cluster:
    """Return the cluster that `validate`, `render` and `run` assume when there is no cluster file."""
    return Cluster(name="local", volume=Volume(claim="trainlane"))
