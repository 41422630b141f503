"""What `doctor --run` asks to have admitted, and how it reads the answers."""

import pytest

from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError
from trainlane.pipelines.argo.trial import candidates
from trainlane.steps.prepare import trial

QUOTA = "exceeded quota: q, requested: limits.cpu={},pods=1, used: limits.cpu=3, limited: limits.cpu=4,pods=9"


class RefusesPods:
    def create(self, plural, body, namespace, dry_run):
        assert dry_run
        if plural == "pods":
            raise ForbiddenError('pods "p" is forbidden: violates PodSecurity "restricted:latest"', 403)


def test_the_pods_of_every_accelerator_are_tried_and_all_fit_in_a_variable(tmp_path):
    cluster = Cluster(name="c", volume={"claim": "c"}, accelerators=dict.fromkeys(load_profiles(), {}))  # noqa: RUF024
    encoded = trial.encode(candidates(cluster))

    volume, *admissions = trial.try_all(cluster, tmp_path, encoded, RefusesPods())

    assert (volume.status, list(tmp_path.iterdir())) == ("ok", [])
    assert [each.status for each in admissions] == ["failed"] * (1 + len(cluster.accelerators))
    assert len(encoded) < 50_000


@pytest.mark.parametrize(
    ("refusal", "is_sure", "status"),
    [
        (QUOTA.format("4500m"), False, "failed"),
        (QUOTA.format("4"), True, "warning"),
        ("failed quota: q: must specify limits.cpu for: wait", False, "failed"),
        ("minimum cpu usage per Container is 100m, but request is 10m", False, "failed"),
        (
            'admission webhook "validatepod.volcano.sh" denied the request: podgroup is Pending',
            False,
            "warning",
        ),
        ('admission webhook "policy" denied the request', True, "failed"),
    ],
)
def test_a_refusal_fails_only_if_waiting_cannot_cure_it(refusal, is_sure, status):
    assert trial.admission("a job", refusal, is_sure=is_sure).status == status
