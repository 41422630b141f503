"""MPIJob v1 under training-operator. Both versions are one CRD, so the cluster lacks v2beta1 meanwhile."""

import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests.cluster.kind_runs import MPIRUN, TEXT, check_mpirun
from tests.cluster.rig import confine, images
from tests.cluster.rig.layout import BIN, CRDS, KUBECONFIG, STATE
from tests.cluster.vendor_crds import add_crd, installed, remove_crd, vendor_crd
from tests.support.attempts import spec_of
from trainlane.core.kube.client import Kube
from trainlane.steps.train.backends.kubernetes.backend import served_api
from trainlane.steps.train.kinds.registry import KINDS

# The operator reads its certificate from a fixed place under /tmp. Closing this script's input ends it.
OPERATOR = """
mount -t tmpfs tmpfs /tmp
for end in crt key; do install -D "$1/rig.$end" "/tmp/k8s-webhook-server/serving-certs/tls.$end"; done
export KUBECONFIG=$2
training-operator.v1 --enable-scheme=mpijob --namespace="$3" --mpi-kubectl-delivery-image="$4" \\
  --metrics-bind-address=0 --health-probe-bind-address=0 --webhook-server-port=9444 &
cat
kill $!
"""


def kubectl_delivery():
    """Does what Kubeflow's image of this name does: copy kubectl into the launcher."""
    dockerfile = f"FROM {images.busybox().name}\nCOPY kubectl /bin/\nCMD cp /bin/kubectl $TARGET_DIR/"
    image = images.Image("kubectl-delivery", {"Dockerfile": dockerfile.encode(), "kubectl": BIN / "kubectl"})
    images.provide(image)
    return image.name


@pytest.fixture
def v1_only(rig, site, shared):
    v2beta1 = yaml.safe_load((CRDS / "kubeflow.org_mpijobs.yaml").read_text())
    operator = ["unshare", "--mount", "sh", "-ec", OPERATOR, "sh", STATE, KUBECONFIG, site.namespace]
    operator.append(kubectl_delivery())
    in_use = Kube(timeout_s=120).list("kubeflow.org/v2beta1", "mpijobs")
    assert not in_use, "removing the CRD would delete another test's MPIJob; run this one alone"
    with ExitStack() as undo:
        # The operator's init container asks for disk, which these nodes do not report.
        undo.enter_context(rig.add_resource("ephemeral-storage", 2**40 + 1))
        undo.callback(add_crd, v2beta1)
        remove_crd(v2beta1)
        undo.enter_context(installed(vendor_crd("mpijob-v1")))
        undo.enter_context(subprocess.Popen([*confine.inside(), *operator], stdin=subprocess.PIPE))
        yield


@pytest.mark.slow
def test_mpirun_reaches_its_workers_by_kubectl_exec(rig, site, v1_only):
    kube, kind = Kube(timeout_s=120), KINDS["mpijob"]
    api = served_api(kube, kind)
    assert api.api_version == "kubeflow.org/v1"
    cluster = {"namespace": site.namespace, "volume": {"claim": site.claim}}
    job = {"kind": "mpijob", "nodes": 2, "image": rig.job_image, "run": MPIRUN, "env": {"TEXT": TEXT}}
    spec = spec_of("cpu", cluster, **job)
    folder = (site.volume / spec.mounts[0].path).parent
    for name in ("attempt-1", "output", "checkpoints"):
        (folder / name).mkdir(parents=True)
        (folder / name).chmod(0o777)

    kube.create(api.plural, *kind.manifests(spec, api))

    def phase():
        return kind.state(kube.get(api.api_version, api.plural, spec.name, site.namespace)).phase

    rig.wait_for(lambda: phase() != "active", "the MPIJob to end", timeout=150)
    assert phase() == "succeeded"
    check_mpirun(folder)
