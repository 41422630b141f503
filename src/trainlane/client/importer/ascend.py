"""Ascend's labels, ports and volumes, as the options that bring them back."""

from trainlane.client.importer.diff import filled
from trainlane.client.importer.draft import Draft
from trainlane.configs.parsing.validation import check
from trainlane.configs.schema.ascend_options import FaultTolerance
from trainlane.steps.train.kinds.pod_template import field_variable

_RANK_TABLE = "/user/serverid/devindex/config"
_USUAL_ROOT = FaultTolerance.model_fields["rank_table_root"].default


def take_ascend_options(draft: Draft) -> None:
    if draft.kind == "ascendjob" and (framework := draft.labels.pop("framework", "pytorch")) != "pytorch":
        draft.options["framework"] = framework
    _take_rank_table(draft)
    options = _take_fault_tolerance(draft)
    if options.reschedules:
        draft.drop("env", field_variable("POD_IP", "status.podIP"))
        draft.rest.pop("policies", None)
        for key in ("backoffLimit", "maxRetry"):
            if (limit := draft.rest.pop(key, options.retry_limit)) != options.retry_limit:
                draft.notes.append(
                    f"{key} was {limit}, and now follows fault_retries ({options.retry_limit})"
                )
    if options.uses_mindio:
        draft.drop("env", {"name": "TTP_PORT", "value": "8000"})
        draft.drop("ports", {"name": "ttp-port", "containerPort": 8000})
        draft.drop("ports", {"name": "taskd-port", "containerPort": 9601})


def _take_fault_tolerance(draft: Draft) -> FaultTolerance:
    labels, mode = draft.labels, draft.labels.get("fault-scheduling")
    retries = labels.get("fault-retry-times", "")
    asked = {
        "rescheduling": "pod"
        if labels.get("pod-rescheduling") == "on"
        else "job"
        if mode in ("grace", "force")
        else None,
        "fault_scheduling": mode if mode == "force" else None,
        "fault_retries": int(retries) or None if retries.isdecimal() and len(retries) < 10 else None,
        "sub_health": labels.get("subHealthyStrategy"),
        "switch_affinity": labels.get("tor-affinity"),
        "recover_strategy": draft.annotations.get("recover-strategy"),
    }
    plain, _ = check(FaultTolerance, filled({"recover_strategy": asked["recover_strategy"]}))
    if plain and plain.replaces_processes:
        asked["rescheduling"] = "process"
    options, problems = check(FaultTolerance, filled(asked))
    reasons = [problem.message for problem in problems]
    if options:
        if options.reschedules and mode not in ("grace", "force"):
            reasons.append("fault-scheduling is off")
        if options.replaces_processes and draft.nodes == 1:
            reasons.append("process recovery needs several nodes")
        reasons += [
            f"{key} is {labels[key]}" for key, it in options.labels().items() if labels.get(key, it) != it
        ]
    if reasons or options is None:
        draft.notes.append(
            f"fault tolerance stays as plain labels, which trainlane does not act on: {reasons[0]}"
        )
        return FaultTolerance()
    draft.options |= filled(asked)
    draft.annotations.pop("recover-strategy", None)
    for key, value in options.labels().items():
        if labels.pop(key, None) is None:
            draft.notes.append(f"the options add the label {key}: {value}")
    return options


def _take_rank_table(draft: Draft) -> None:
    for mount in draft.main.get("volumeMounts", []):
        volume = draft.volume(mount)
        if mount["mountPath"].rstrip("/") == _RANK_TABLE and "nfs" not in volume:
            draft.drop("volumeMounts", mount)
            draft.options["rank_table"] = True
            root = volume.get("hostPath", {}).get("path", "").rstrip("/").rpartition("/")[0]
            if mount["name"] == "ranktable" and root not in ("", _USUAL_ROOT):
                draft.options["rank_table_root"] = root
