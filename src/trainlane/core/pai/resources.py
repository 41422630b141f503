"""What DLC and DSW are both told about the machine that a job needs."""

import math

from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.fields import amount
from trainlane.configs.schema.pai import Pai
from trainlane.core.pai.client import Body


def quota_resources(job: JobSpec, memory_unit: str) -> Body:
    """Return a node's resources as PAI takes them: whole cores and whole GiB, as text."""
    resources = {
        "CPU": str(math.ceil(amount(job.resources["cpu"]))),
        "GPU": str(job.devices if job.resource else 0),
    }
    for key, name in (("Memory", "memory"), ("SharedMemory", "shm")):
        if name in job.resources:
            resources[key] = f"{max(amount(job.resources[name]) // 2**30, 1)}{memory_unit}"
    return resources


def user_vpc(pai: Pai, switch_key: str) -> Body | None:
    if not pai.vpc:
        return None
    vpc = {
        "VpcId": pai.vpc.id,
        switch_key: pai.vpc.switch,
        "SecurityGroupId": pai.vpc.security_group,
        "ExtendedCIDRs": pai.vpc.extended_cidrs or None,
    }
    return present(vpc)


def volume_address(pai: Pai, path: str = "") -> str:
    return f"{pai.data_source.rstrip('/')}/{path}".rstrip("/") + "/"


def present(body: Body) -> Body:
    return {key: value for key, value in body.items() if value is not None}
