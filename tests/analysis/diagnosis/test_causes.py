import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.logs import json_lines, traceback, write_logs
from trainlane.analysis.diagnosis.api import Diagnosis, diagnose_logs
from trainlane.configs.errors import InputError

STEPS = json_lines(5, loss=2.5)
OOM = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
BUG = traceback("KeyError: 'labels'")
TIMEOUT = (
    "[rank3]:[E ProcessGroupNCCL.cpp:563] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL()\n"
)
PEER_GONE = traceback("RuntimeError: [pair.cc:598] Connection closed by peer [10.0.0.2]:4711")
NCCL_ERROR = traceback(
    "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp, unhandled system error"
)
STOPPED = "W0105 10:00:00.1 7 api.py:719] Received 15 death signal, shutting down workers\n" + traceback(
    "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 15"
)
UNRESOLVED = "[W socket.cpp:601] [c10d] The IPv6 network addresses of (master, 29500) cannot be retrieved\n"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"


def exited(code):
    return f"E0105 10:00:00.1 7 api.py:874] failed (exitcode: {code}) local_rank: 0\n" + traceback(
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
    )


@pytest.fixture(autouse=True)
def config_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLANE_CONFIG", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.fixture
def diagnose(tmp_path):
    return lambda *texts, extra=(): diagnose_logs(write_logs(tmp_path, *texts), extra)


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("device-oom", traceback("RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB (NPU 0)")),
        (
            "device-oom",
            traceback("MemoryError: \n\nOut of memory error on XPU 0. Cannot allocate 1GB memory"),
        ),
        (
            "device-oom",
            traceback("RuntimeError: The Inner error is reported as above.\nEL0004: Failed to allocate"),
        ),
        ("device-oom", "n:1:2 [0] alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'\n" + NCCL_ERROR),
        ("host-oom", traceback("MemoryError")),
        ("host-oom", traceback("OSError: [Errno 12] Cannot allocate memory")),
        ("host-oom", exited(-9) + "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0\n"),
        ("host-oom", traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.")),
        (
            "shm-too-small",
            traceback("RuntimeError: unable to write to file </torch_1_2>: No space left on device"),
        ),
        (
            "shm-too-small",
            "NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9637892 bytes\n" + NCCL_ERROR,
        ),
        (
            "shm-too-small",
            traceback("OSError: [Errno 28] No space left on device", code="sl = SemLock(kind)"),
        ),
        ("shm-too-small", exited(-7)),
        ("collective-timeout", TIMEOUT + traceback("RuntimeError: NCCL communicator was aborted on rank 3.")),
        (
            "collective-timeout",
            traceback("RuntimeError: Timed out waiting 1800000ms for recv operation to complete"),
        ),
        (
            "collective-timeout",
            traceback("RuntimeError: ACL stream synchronize failed.\nhccl fftsplus task timeout"),
        ),
        ("collective-timeout", TIMEOUT + "3. Check whether the CQE of the error exists (grep 'error cqe')\n"),
        ("collective-timeout", "[WARN][BKCL][proxy.cpp:77] wait for peer timeout after 600 s\n"),
        ("rendezvous", traceback("RuntimeError: Socket Timeout", code="dist.init_process_group()")),
        ("rendezvous", traceback("RuntimeError: Connection reset by peer", code="dist.init_process_group()")),
        ("rendezvous", traceback("RuntimeError: HCCL error in: x.cpp:64\nEI0006: Getting socket times out.")),
        ("rendezvous", "ssh: Could not resolve hostname worker-1: Name or service not known\n"),
        (
            "hardware",
            "NVRM: Xid (PCI:0000:3b:00): 79, pid=7\n" + traceback("RuntimeError: CUDA error: unknown"),
        ),
        (
            "hardware",
            "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<1> with error 12, opcode 0\n" + TIMEOUT,
        ),
        ("hardware", traceback("RuntimeError: NPU function error: UCE ERROR, error code is 507053")),
        ("driver", traceback("OSError: (External) CUDA error(35), CUDA driver version is insufficient")),
        ("driver", "Failed to initialize NVML: Driver/library version mismatch\n"),
        ("nan-loss", STEPS + '{"step": 6, "loss": NaN}\n'),
        ("nan-loss", "Epoch [1][50/99] loss_cls: 0.5, loss_bbox: 0.2, loss: nan\n" * 5),
        ("nan-loss", "{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.1}\n" * 5),
        ("nan-loss", traceback("AssertionError: Rank 3: found NaN in local forward loss calculation")),
        (
            "nan-loss",
            traceback("Exception: Current loss scale already at minimum - cannot decrease scale anymore"),
        ),
        ("missing-module", "/usr/bin/python3: No module named deepspeed\n"),
        (
            "missing-module",
            traceback("ImportError: libhccl.so: cannot open shared object file: No such file"),
        ),
        (
            "missing-file",
            "python3: can't open file '/src/main.py': [Errno 2] No such file or directory\n" + exited(2),
        ),
        ("missing-file", traceback("OSError: /models/x does not appear to have a file named config.json.")),
        ("missing-file", "run.sh: line 3: cd: /mnt/code: No such file or directory\n"),
        ("disk-full", traceback("OSError: [Errno 122] Disk quota exceeded")),
        (
            "disk-full",
            traceback("RuntimeError: PytorchStreamWriter failed writing file data/1: file write failed"),
        ),
        ("disk-full", "tee: out.log: 设备上没有空间\n".encode("gbk")),
        ("unsupported-kernel", traceback("RuntimeError: FlashAttention only supports Ampere GPUs or newer.")),
        ("unsupported-kernel", traceback("RuntimeError: \"addmm_impl_cpu_\" not implemented for 'Half'")),
        (
            "port-in-use",
            traceback("torch.distributed.DistNetworkError: port: 29500, name: EADDRINUSE") + exited(1),
        ),
        ("nan-loss", STEPS + "10:00 - mmengine - INFO - Epoch(train) [1][9/99]  time: 0.2  loss: nan\n"),
        ("nan-loss", "iteration 9/ 99 | loss scale: 1.0 | number of nan iterations:   2 |\n"),
        ("nan-loss", traceback("RuntimeError: step 7 gave a NaN for its loss")),
        ("device-oom", "[PID: 7] Some_New_Name(EL0004): no room\n"),
        ("host-oom", "run.sh: fork: Cannot allocate memory\n"),
        ("hardware", "[ERROR] HCCL(7,python) [Heartbeat]cqe err status[12]\n"),
        (
            "rendezvous",
            "[ERROR] HCCL(7,python) connected p2p timeout\n[ERROR] HCCL(7,python) all reduce error\n",
        ),
        ("rendezvous", "[ERROR] HCCL(7,python) rank[2] get socket timeout\n"),
        (
            "rendezvous",
            traceback("RuntimeError: [gloo/transport/tcp/pair.cc:1] connect [::1]:7: Connection refused"),
        ),
        ("rendezvous", UNRESOLVED * 2),
        ("collective-timeout", traceback("RuntimeError: Launch failed: op1\nERR00100 PTA\nEI0002: a wait")),
        ("missing-module", traceback("RuntimeError: Failed to import a.b because:\nNo module named 'c'")),
        ("missing-module", traceback("AssertionError: apex is not installed")),
        ("missing-file", traceback("FileNotFoundError: [Errno 2] No such file: '/dev/shm/data/index.npy'")),
        ("missing-file", traceback("Exception: data/train.txt does not exist")),
        ("unsupported-kernel", traceback("RuntimeError: (NotFound) The kernel `fused` is not registered.")),
        ("unsupported-kernel", traceback("RuntimeError: Inner Error!\n  Cannot find binary for op Sort.")),
        ("killed", STEPS + exited(-9)),
        ("killed", UNRESOLVED + STEPS + STOPPED),
        ("rendezvous", UNRESOLVED + STOPPED),
        ("peer-lost", STEPS + PEER_GONE + exited(1)),
    ],
)
def test_cause(diagnose, cause, text):
    found = diagnose(text)
    retryable = {"collective-timeout", "rendezvous", "hardware", "port-in-use", "killed", "peer-lost"}
    assert (found.cause, found.retryable, found.node) == (cause, cause in retryable, "node-0")
    assert found.evidence in (text if isinstance(text, str) else text.decode("gbk"))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            traceback("RuntimeError: fused_attn_f16.cu:8 in function fwd: CUDNN_BACKEND_OPERATION"),
            "NVTE_FUSED_ATTN=0",
        ),
        (
            traceback("RuntimeError: cublaslt_gemm.cu:207 in function f: cuBLAS Error: an unsupported value"),
            "FP8",
        ),
        (
            traceback("RuntimeError: CUDA error: unspecified launch failure", code="bitsandbytes.matmul()"),
            "int8",
        ),
        (traceback("cupy_backends.cuda.libs.cudnn.CuDNNError: CUDNN_STATUS_NOT_SUPPORTED"), "CuPy"),
    ],
)
def test_known_limits_of_the_ppu_come_with_their_workaround(diagnose, text, advice):
    found = diagnose(text)
    assert found.cause == "unsupported-kernel"
    assert advice in found.advice


FRIGHTENING = [
    "UserWarning: Failed to import apex: No module named 'apex'\n",
    "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536\n",
    "iteration 3 | lm loss: 2.1E+00 | number of nan iterations:   0 |\n",
    "best_loss: inf\n{'eval_loss': nan, 'epoch': 1.0}\n",
    "export NCCL_TIMEOUT=1800 HCCL_EXEC_TIMEOUT=600\n",
    "[W socket.cpp:436] [c10d] Failed to bind to [::]:29400 (Address already in use).\n",
    "NVRM: Xid (PCI:0000:3b:00): 31, pid=7\n",
    "Exception ignored in: <function f>\n" + traceback("FileNotFoundError: [Errno 2] No such file: '/tmp/x'"),
    OOM + STEPS,
    "[ERROR] HCCL(7,python) hcclComm all reduce error, will try again\n",
    "ls: cannot access 'checkpoints': No such file or directory\n",
    "[INFO] - loss: nan, global_step: 1\n" + STEPS,
    UNRESOLVED + json_lines(1, loss=2.5),
    '{"step": 1, "loss": NaN}\n' + STEPS,
]


@pytest.mark.parametrize("text", FRIGHTENING)
def test_frightening_words_are_no_failure_and_do_not_hide_a_bug(diagnose, text):
    assert diagnose(text) == Diagnosis()
    found = diagnose(text + BUG + exited(1))
    assert (found.cause, found.error) == (None, "KeyError: 'labels'")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (traceback("RuntimeError: shapes differ") + exited(1), "RuntimeError: shapes differ"),
        (traceback("KeyError: 1") + CHAIN + traceback("ValueError: bad"), "ValueError: bad"),
        (traceback("app.Refused: no"), "app.Refused: no"),
        (traceback("struct.error: too short"), "struct.error: too short"),
        (traceback("TypeError: x", code="raise Oops('CUDA out of memory')"), "TypeError: x"),
        (
            '  File "main.py", line 3\n    def f(\n         ^\nSyntaxError: never closed\n',
            "SyntaxError: never closed",
        ),
        (BUG + traceback("FileNotFoundError: [Errno 2] No such file: '/out/index'"), "KeyError: 'labels'"),
        ("bash: line 1: torchrn: command not found\n", "bash: line 1: torchrn: command not found"),
        (exited(-11), "failed (exitcode: -11)"),
    ],
)
def test_a_plain_bug_has_its_error_and_no_cause(diagnose, text, error):
    found = diagnose(text)
    assert (found.cause, found.retryable, found.evidence) == (None, False, None)
    assert error in found.error


def test_of_a_logged_timeout_and_its_exception_the_exception_is_quoted(diagnose):
    message = "The client socket has timed out after 60s while trying to connect to (master, 29500)."
    found = diagnose(f"[E socket.cpp:1] [c10d] {message}\n" + traceback(f"TimeoutError: {message}"))
    assert found.evidence == f"TimeoutError: {message}"


def test_a_traceback_is_picked_out_from_other_ranks_lines(diagnose):
    ours, theirs = (traceback(f"KeyError: {n}", f"[rank{n}]: ").splitlines(keepends=True) for n in (0, 1))
    found = diagnose("".join(line for pair in zip(ours, theirs, strict=True) for line in pair))
    assert found.traceback == traceback("KeyError: 0").rstrip()


@pytest.mark.parametrize("echo", [TIMEOUT, PEER_GONE + exited(1), NCCL_ERROR, STOPPED, STEPS])
@pytest.mark.parametrize(
    ("failure", "cause"), [(OOM + exited(1), "device-oom"), (BUG + exited(1), None), (exited(-9), "killed")]
)
def test_the_first_failure_is_found_behind_its_echoes(diagnose, echo, failure, cause):
    found = diagnose(STEPS + echo, STEPS + failure, STEPS + echo)
    assert (found.cause, found.node) == (cause, "node-1")
    assert diagnose(STEPS + failure + STEPS + echo).cause == cause  # the nodes' logs, one after the other


def test_of_two_faults_the_first_nodes_counts_unless_the_other_is_hardware(diagnose):
    assert diagnose(BUG, OOM).error == "KeyError: 'labels'"
    assert diagnose(OOM, "CUDA error: uncorrectable ECC error encountered\n").node == "node-1"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_failure_far_from_the_end_of_a_long_log_is_found(diagnose, pack):
    noise = "node:1:1 [0] NCCL INFO Channel 00 : 0 -> 1 via P2P\n" * 25_000
    assert diagnose(pack((noise + OOM + noise + TIMEOUT).encode())).cause == "device-oom"


@given(
    st.lists(st.sampled_from([OOM, BUG, TIMEOUT, STOPPED, CHAIN, STEPS]) | st.text(max_size=9)),
    st.integers(0, 900),
)
def test_evidence_is_always_a_line_of_the_log(tmp_path_factory, pieces, cut):
    text = "".join(pieces)[cut:].replace("\x1b", "")
    found = diagnose_logs(write_logs(tmp_path_factory.getbasetemp(), "start of the log\n" + text))
    assert (found.cause is None) == (found.evidence is None)
    assert (found.evidence or "") in text


def test_users_signatures_come_first_and_inherit_from_their_cause(diagnose, config_folder, tmp_path):
    (config_folder / "signatures").mkdir(parents=True)
    (config_folder / "signatures/site.yaml").write_text("- {cause: hardware, phrases: [风扇故障]}", "utf-16")
    extra = tmp_path / "extra.yaml"
    extra.write_text("- {cause: shared-card, retryable: true, advice: Wait., phrases: [CUDA out of memory]}")
    fan = diagnose("告警 风扇故障\n")
    assert (fan.cause, fan.retryable) == ("hardware", True)
    assert diagnose(OOM, extra=[extra]).cause == "shared-card"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cause: x", "must be a list"),
        ("- [", "not valid YAML"),
        ("- cause: hardware\n\tphrases: [abc]", "own.yaml:2: .* indented with a tab"),
        ("```yaml\n- {cause: hardware, phrases: [abc]}\n```", "own.yaml:1: .* a Markdown fence"),
        ("- {cause: hardware, phrases: [abc], phrases: [def]}", "is given twice"),
        ("- {cause: new, phrases: [abc]}", "signature 1: retryable: Field required"),
        ("- {cause: hardware, phrases: [abc], wen: x}", "wen: Extra inputs"),
        (
            "- {cause: hardware, phrases: [abc], when: '('}",
            "when: Input should be a valid regular expression",
        ),
    ],
)
def test_a_bad_signature_is_refused_with_its_place(diagnose, tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        diagnose(OOM, extra=[tmp_path / "own.yaml"])
