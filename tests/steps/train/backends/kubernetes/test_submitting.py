"""Creating a job, against an API server that refuses on cue."""

import pytest

from tests.support.attempts import spec_of
from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.kube.client import AlreadyExistsError, ForbiddenError, KubeError
from trainlane.steps.train.backends.kubernetes import backend as kubernetes
from trainlane.steps.train.backends.protocol import NotYetError

QUOTA = ForbiddenError('pods "p" is forbidden: exceeded quota: devices', 403)
WEBHOOK = TransientError('Internal error occurred: failed calling webhook "validator"')
POLICY = ForbiddenError("admission denied the request", 403)
AWAY = TransientError("no answer")


class ApiServer:
    """As the real one, it runs admission before it looks whether the name is taken."""

    def __init__(self):
        self.stored, self.refusals, self.serves, self.list_error = [], {}, True, None

    def served(self, api_version, plural):
        if isinstance(self.serves, Exception):
            raise self.serves
        return self.serves

    def create(self, plural, body, namespace):
        if plural in self.refusals:
            raise self.refusals[plural]
        if plural in self.stored:
            raise AlreadyExistsError("exists", 409)
        self.stored.append(plural)

    def list(self, api_version, plural, namespace, labels):
        if self.list_error:
            raise self.list_error
        return [{}] if plural in self.stored else []


@pytest.fixture
def server():
    return ApiServer()


@pytest.fixture
def submit(server):
    attempt = spec_of(nodes=2)
    backend = kubernetes.KubernetesBackend(server, "team", attempt.owner)
    return lambda: backend.submit(attempt)


@pytest.mark.parametrize("refusal", [QUOTA, WEBHOOK, POLICY])
def test_a_job_that_is_there_is_attached_to_whatever_admission_says(server, submit, refusal):
    submit()
    server.refusals = dict.fromkeys(server.stored, refusal)
    submit()
    assert server.stored == ["services", "jobs"]


def test_a_jobs_own_service_does_not_keep_it_waiting(server, submit):
    server.refusals = {"jobs": QUOTA}
    with pytest.raises(NotYetError, match=r"^exceeded quota: devices"):
        submit()
    server.refusals = {"services": QUOTA}
    submit()
    assert server.stored == ["services", "jobs"]


@pytest.mark.parametrize(
    ("refusal", "list_error", "error"),
    [
        (WEBHOOK, None, NotYetError),
        (POLICY, None, ForbiddenError),
        (POLICY, ForbiddenError("may not list", 403), ForbiddenError),
        (POLICY, AWAY, TransientError),
        (KubeError("unknown field", 400), None, KubeError),
        (AWAY, None, TransientError),
    ],
)
def test_a_job_that_is_not_there_waits_or_is_rejected(server, submit, refusal, list_error, error):
    server.refusals, server.list_error = {"jobs": refusal}, list_error
    with pytest.raises(error) as caught:
        submit()
    assert caught.type is error
    assert error is TransientError or str(caught.value) == str(refusal)


@pytest.mark.parametrize("starting", [{"serves": False}, {"refusals": {"jobs": POLICY}}])
def test_a_refusal_just_after_an_outage_is_believed_only_if_it_lasts(server, submit, monkeypatch, starting):
    server.serves = AWAY
    with pytest.raises(TransientError):
        submit()
    vars(server).update({"serves": True} | starting)
    with pytest.raises(TransientError):
        submit()
    monkeypatch.setattr(kubernetes, "_START_UP_S", 0)
    with pytest.raises(WorkError) as caught:
        submit()
    assert not isinstance(caught.value, TransientError | NotYetError)


@pytest.mark.parametrize(
    "words",
    [
        'TrainingRuntime.trainer.kubeflow.org "r" not found: specified trainingRuntime must be '
        "created before the TrainJob is created",
        "runtime 'r' not found",
    ],
)
def test_a_trainjob_is_sent_again_until_the_webhooks_know_its_runtime(server, words):
    attempt = spec_of(kind="trainjob")
    backend = kubernetes.KubernetesBackend(server, "team", attempt.owner)
    server.refusals = {"trainjobs": ForbiddenError(f"admission webhook denied the request: {words}", 403)}
    with pytest.raises(NotYetError):
        backend.submit(attempt)
    server.refusals = {}
    backend.submit(attempt)
    assert server.stored == ["trainingruntimes", "trainjobs"]


def test_stock_volcanos_refusal_of_rescheduling_says_what_to_do(server):
    attempt = spec_of("ascend-910b", kind="volcano", options={"rescheduling": "pod"})
    server.refusals = {
        "jobs": KubeError('spec.policies: Invalid value: "Ignore": invalid policy action', 400)
    }
    with pytest.raises(WorkError, match=r"MindCluster's build of Volcano.*use kind: ascendjob"):
        kubernetes.KubernetesBackend(server, "team", attempt.owner).submit(attempt)
