"""Faults of storage, hubs, Ray, toolkits, collective tests and Ascend, as their tools word them."""

import pytest

from tests.support.logs import traceback, write_logs
from trainlane.analysis.diagnosis.api import diagnose_logs

BUG = traceback("KeyError: 'labels'")
CHAIN = "\nThe above exception was the direct cause of the following exception:\n\n"
TIMEOUT = "[E ProcessGroupNCCL.cpp:563] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL()\n"
RAY_DEATH = traceback(
    "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
    "Worker exit type: SYSTEM_ERROR (1) killed by SIGKILL by OOM killer (2) ray stop --force (3) SIGSEGV"
)
HUGE = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.")
NCCL_TEST = "n1: Test NCCL failure common.cu:1005 '{}'\n .. n1 pid 7: Test failure common.cu:891\n".format
PADDLE_FAILED = "Container rank 2 status failed cmd ['python', 'a.py'] code {} log log/workerlog.2\n".format
OWN_SERVER = traceback("Exception: Server 0 failed: 500, Internal Server Error")


def npu(error, code):
    return traceback(f"{error}\n[ERROR] 2026-04-12-03:14:07 (PID:7, Device:0, RankID:3) {code}")


@pytest.fixture
def diagnose(tmp_path):
    return lambda *texts: diagnose_logs(write_logs(tmp_path, *texts))


CASES = {
    "storage-error": [
        traceback("OSError: [Errno 5] Input/output error: '/volume/out'"),
        traceback("OSError: [Errno 107] Transport endpoint is not connected"),
        traceback("BrokenPipeError: [Errno 108] Cannot send after transport endpoint shutdown"),
        traceback(
            "safetensors_rust.SafetensorError: IoError(Os { code: 116, kind: StaleNetworkFileHandle })"
        ),
        "cp: cannot stat '/volume/a': Stale file handle\n",
    ],
    "download-error": [
        traceback("HfHubHTTPError: 504 Server Error: Gateway Time-out for url: https://hub.example/a"),
        traceback(
            "httpx.HTTPStatusError: Client error '429 Too Many Requests' for url 'https://hub.example'"
        ),
        traceback(
            "huggingface_hub.errors.HfHubHTTPError: (Request ID: 1)\n\n429 Too Many Requests: slow down"
        ),
        traceback("urllib.error.HTTPError: HTTP Error 503: Service Unavailable"),
        traceback("aiohttp.client_exceptions.ClientResponseError: 502, message='Bad Gateway'"),
        traceback("botocore.exceptions.ClientError: An error occurred (SlowDown) when calling GetObject"),
        traceback(
            "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='hub.example'): Read timed out."
        ),
        traceback(
            "requests.exceptions.ChunkedEncodingError: ('Connection broken: IncompleteRead(7 bytes read)')"
        ),
        traceback("requests.exceptions.HTTPError: 429 Client Error: Too Many Requests")
        + CHAIN
        + traceback("huggingface_hub.errors.LocalEntryNotFoundError: cannot find the requested files"),
    ],
    "killed": [
        RAY_DEATH,
        traceback(
            "ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this task."
        ),
        "(raylet) The node with node id: 5a has been marked dead because it missed heartbeats\n",
    ],
    "device-oom": [
        traceback("torch.OutOfMemoryError: CUDA out of memory.", "(Worker pid=7) ") + RAY_DEATH,
        "n1: Test CUDA failure common.cu:402 'out of memory'\n",
        npu("RuntimeError: malloc failed", "ERR00006 PTA memory error"),
    ],
    "driver": [
        "n1:7:9 [0] init.cc:1 NCCL WARN Cuda failure 'CUDA driver version is insufficient'\n"
        + NCCL_TEST("cuda"),
        "n1:7:9 [0] nvls.cc:1 NCCL WARN Cuda failure 802 'system not yet initialized'\n" + NCCL_TEST("cuda"),
        "n1: Test CUDA failure common.cu:891 'system not yet initialized'\n",
        traceback("RuntimeError: cuDNN version incompatibility: PyTorch was compiled against (9, 1, 0)"),
        traceback("ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister"),
        traceback(
            "CUDAMismatchException: Installed CUDA 11.8 does not match the version torch was compiled with"
        ),
        npu("RuntimeError: error code is 507033", "ERR00100 PTA call acl api failed\nE30006: bad OPP"),
    ],
    "collective-timeout": [
        TIMEOUT + RAY_DEATH,
        TIMEOUT + HUGE,
        TIMEOUT + traceback("_pickle.UnpicklingError: invalid load key", code="dist.all_gather_object(a, b)"),
        "n1: Test timeout (60s) common.cu:311\n .. n1 pid 7: Test failure common.cu:401\n",
        npu(
            "RuntimeError: npuSynchronizeDevice: NPU error, error code is 107020",
            "ERR00100 PTA call acl api failed",
        ),
        npu("RuntimeError: wait for the work failed", "ERR02011 DIST timeout error"),
    ],
    "rendezvous": ["hccl interface return errreturn err ./hccl_test_common.cc:499, retcode: 11\n"],
    "peer-lost": [NCCL_TEST("remote process exited or there was a network error")],
    "unsupported-kernel": [npu("RuntimeError: Only 4D is supported", "ERR01007 OPS feature not supported")],
}


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("killed", PADDLE_FAILED(-9)),
        ("killed", PADDLE_FAILED(-15)),
        ("killed", "*** SIGTERM received at time=17 on cpu 0 ***\n"),
        (
            "rendezvous",
            traceback("XlaRuntimeError: DEADLINE_EXCEEDED: x", code="jax.distributed.initialize()"),
        ),
        (
            "collective-timeout",
            traceback("XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: a"),
        ),
        ("peer-lost", "F0101 client.h:80] the JAX distributed service detected fatal errors\n"),
        (
            "peer-lost",
            traceback("JaxRuntimeError: UNAVAILABLE: tasks are unhealthy (stopped sending heartbeats)"),
        ),
    ],
)
def test_a_launchers_report_of_a_lost_worker_is_retried(diagnose, cause, text):
    found = diagnose(text)
    assert (found.cause, found.retryable) == (cause, True)
    assert diagnose(text, BUG).error.startswith("KeyError")


def test_canns_own_reason_is_the_cause(diagnose):
    text = (
        npu("RuntimeError: call failed", "ERR00100 PTA call acl api failed") + "EC0010: Failed to import x\n"
    )
    assert diagnose(text).cause == "missing-module"


@pytest.mark.parametrize(("cause", "text"), [(cause, text) for cause in CASES for text in CASES[cause]])
def test_cause(diagnose, cause, text):
    found = diagnose(text)
    assert found.cause == cause
    assert found.evidence in text


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (traceback("HTTPError: 404 Client Error: Not Found for url: https://hub.example/a"), "404"),
        (traceback("HTTPError: 500 Server Error: Internal Server Error for url: http://localhost:80"), "500"),
        (
            "'(ReadTimeoutError: Read timed out.)' thrown while requesting GET https://hub.example\n" + BUG,
            "Key",
        ),
        ("could not upload: HTTPError: 502 Server Error: Bad Gateway\n" + BUG, "KeyError"),
        (traceback("KeyError: 'labels'", "(Worker pid=7) ") + RAY_DEATH, "KeyError"),
        ("(Worker pid=7) *** SIGSEGV received at time=1 ***\n" + RAY_DEATH, "SIGSEGV received"),
        (HUGE, "1EB"),
        (PADDLE_FAILED(-11), "code -11"),
        (PADDLE_FAILED(1), "code 1"),
        (OWN_SERVER, "Server 0 failed"),
        (
            traceback("HTTPError: 500 Server Error: Internal Server Error for url: http://n1:8000/generate"),
            "500",
        ),
        (BUG + OWN_SERVER, "KeyError"),
        (
            "[ERROR] 2026-04-12-03:14:07 (PID:7, Device:0, RankID:3) ERR02005 DIST internal error\n",
            "ERR02005",
        ),
        (NCCL_TEST("internal error"), "Test NCCL failure"),
        ("# Out of bounds values : 56 FAILED\n", "56 FAILED"),
        (npu("RuntimeError: dim is out of range", "ERR01001 OPS invalid parameter"), "dim is out of range"),
        (npu("KeyError: 'labels'", "ERR99999 UNKNOWN application exception"), "KeyError"),
        (
            "[ERROR] 2026-04-12-03:14:07 (PID:7, Device:0, RankID:3) ERR00012 PTA permission error\n",
            "ERR00012",
        ),
    ],
)
def test_what_a_retry_cannot_help_has_its_error_and_advice(diagnose, text, error):
    found = diagnose(text)
    assert (found.cause, found.retryable) == (None, False)
    assert error in found.error
    assert found.advice


def test_a_collective_test_that_passed_shows_no_failure(diagnose):
    assert diagnose("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 41.2\n").advice is None


def test_a_killed_paddle_rank_is_the_cause_and_its_peers_abort_is_not(diagnose):
    steps = "".join(f'{{"step": {step}, "loss": 4.5}}\n' for step in range(1, 6))

    def ended(code, output):  # the launcher prints the end of the rank's log again
        failed = (
            f"LAUNCH INFO 10:00:01 Pod failed\nContainer rank 0 status failed cmd ['python'] code {code}\n"
        )
        return f"{output}{failed}{output}LAUNCH INFO 10:00:02 Exit code {code}\n"

    abort = (
        "terminate called after throwing an instance of 'gloo::TimeoutException'\n"
        "  what():  [pair.cc:584] TIMEOUT self_rank = 1 pair_rank = 0 peer_str = [127.0.0.1]:4810\n"
    )
    found = diagnose(ended(-9, steps), ended(-6, abort))
    assert (found.cause, found.retryable) == ("killed", True)
    assert diagnose(ended(-6, abort)).cause == "peer-lost"
