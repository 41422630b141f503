"""What would keep a run's jobs from ever starting, found in seconds and before any download."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from trainlane.configs.plan import JobSpec, Plan
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube
from trainlane.steps.prepare import requirements
from trainlane.steps.prepare.requirements import Gap
from trainlane.steps.train.backends.choose import choose_platform


def cluster_problems(plan: Plan, cluster: Cluster, kube: Kube, environ: Mapping[str, str]) -> list[str]:
    """Return each problem with its fix. What the service account may not read is taken to be right.

    Steps cannot read Secrets. `environ` holds their keys under prefixes, so an absent one shows as no keys.
    """
    jobs = [job for point in plan.runnable for job in point.jobs.values()]
    gaps = []
    if cluster.volume.claim:
        with suppress(ForbiddenError):
            gaps.append(requirements.claim_gap(kube, cluster.volume.claim, cluster.namespace))
    gaps += _secret_gaps(plan, jobs, cluster, environ)
    problems = [str(gap) for gap in gaps if gap and gap.fatal]
    if jobs:
        problems += choose_platform(cluster, kube).problems(jobs)
    return list(dict.fromkeys(problems))


def _secret_gaps(
    plan: Plan, jobs: list[JobSpec], cluster: Cluster, environ: Mapping[str, str]
) -> Iterator[Gap | None]:
    channels = plan.pipeline.notify.to if plan.pipeline.notify else []
    uses = [*requirements.steps_secrets(cluster), *requirements.channel_secrets(cluster, channels)]
    for name, key in dict.fromkeys((job.name, key) for job in jobs for key in job.secrets):
        if use := requirements.job_secret(cluster, f"jobs.{name}.secrets", key):
            uses.append(use)
        else:
            yield Gap(f"jobs.{name}.secrets needs {key}", "name its Secret in the cluster's secrets.jobs")
    for use in uses:
        yield use.gap([name.removeprefix(use.prefix) for name in environ if name.startswith(use.prefix)])
