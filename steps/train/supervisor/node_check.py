"""`node_check`, the train step's side: it judges the nodes' results, and lets the command start or not."""

import time

from trainlane.analysis.probe.node_check import (
    CPU_LIMITS,
    DEVICE_LIMITS,
    NodeResult,
    describe_speeds,
    judge_nodes,
)
from trainlane.analysis.probe.stacks import node_label
from trainlane.core import clock
from trainlane.core.records.results import Failure, Finding
from trainlane.core.redact import mask
from trainlane.steps.train import causes, probe
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.node_check import CheckFolder
from trainlane.steps.train.supervisor.faulty_hosts import record_bad_host
from trainlane.steps.train.supervisor.observer import Observer, RunningAttempt

# Beyond the limits of all of a node's own tests together.
_RESULTS_TIMEOUT_S = 600


class NodeChecker(Observer):
    def __init__(self, attempt: RunningAttempt) -> None:
        super().__init__(attempt)
        self._folder = CheckFolder(attempt.folder.path)
        self._began: float | None = None
        self._pending = attempt.spec.job.node_check and not self._folder.has_passed() and self._install()

    def delays_command(self) -> bool:
        return self._pending

    def on_poll(self, seen: Observation) -> Failure | None:
        if not self._pending or seen.phase != "running":
            return None
        nodes, now = self.attempt.spec.job.nodes, time.monotonic()
        if self._began is None:
            self._began = now
            self.attempt.log(f"node check: testing {nodes} {'node' if nodes == 1 else 'nodes'}")
        late = now - self._began > _RESULTS_TIMEOUT_S
        results = self._folder.results() if late or self._folder.count_results() >= nodes else {}
        if not late and len(results) < nodes:
            return None
        silent = NodeResult(skipped=f"no result within {clock.format_limit(_RESULTS_TIMEOUT_S)}")
        return self._judge({node: results.get(node, silent) for node in range(nodes)}, now - self._began)

    def _install(self) -> bool:
        spec = self.attempt.spec
        if spec.job.traits.runs_on_launcher and not probe.runs_on_workers(spec):
            self.attempt.log(
                "node check: off, since an MPI job's workers run nothing of ours locally or on DLC"
            )
            return False
        try:
            self._folder.install(spec)
        except OSError as error:
            self.attempt.log(f"node check: off, since the volume cannot be written: {error.strerror}")
            return False
        return True

    def _judge(self, results: dict[int, NodeResult], took_s: float) -> Failure | None:
        on_cpu = self.attempt.spec.job.device_type == "cpu"
        outcome = judge_nodes(results, CPU_LIMITS if on_cpu else DEVICE_LIMITS)
        if outcome.bad:
            return self._reject(outcome.bad)
        self._folder.let_pass()
        self._pending = False
        for note in outcome.notes:
            self.attempt.log(f"node check: {note}")
        if outcome.wrong_result:
            self.attempt.add_finding(
                Finding(kind="device-errors", message=f"node check: {outcome.wrong_result}")
            )
        speeds = describe_speeds(results)
        self.attempt.log(
            f"node check: no bad node, in {clock.format_elapsed(took_s)}" + (speeds and f" ({speeds})")
        )
        return None

    def _reject(self, bad: dict[int, str]) -> Failure:
        hosts, faults = dict(enumerate(self.attempt.record.hosts)), []
        for node, fault in sorted(bad.items()):
            faults.append(f"{node_label(node, hosts.get(node, ''))}: {fault}")
            if hosts.get(node):
                record_bad_host(
                    self.attempt.folder.job_folder,
                    self.attempt.spec,
                    hosts[node],
                    mask(fault, self.attempt.secrets),
                )
        return causes.failure("unhealthy-node", "; ".join(faults), min(bad))
