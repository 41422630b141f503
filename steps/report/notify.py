"""Posting how a run ended to a team's chat or a webhook. An address holds a token, so it is never shown."""

import base64
import hashlib
import hmac
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainlane.analysis.report.answer import answer_of
from trainlane.analysis.report.headlines import (
    failure_groups,
    finding_groups,
    flagged_trends,
    status_line,
    warnings,
)
from trainlane.analysis.runs.formatting import clip, one_line
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.cluster import Channel
from trainlane.configs.schema.pipeline import Notify, Occasion, Pipeline
from trainlane.core import clock
from trainlane.core.atomic import write_atomic
from trainlane.core.http.settings import api_client
from trainlane.core.kube.objects import own_message
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import FORMAT_VERSION, REPORT_FILE, digest, notify_prefix
from trainlane.core.records.labels import origin_of
from trainlane.core.records.results import RunResult
from trainlane.steps.report.argo_outputs import bounded_summary

TIMEOUT_S = 10
WAITS_S = (1, 4)
THROTTLED_WAIT_FACTOR = 5  # robots limit their messages by the minute
WECOM_TEXT_BYTES = 2048
# The codes with which a robot says that it gets too many messages. Feishu's comes on whole and half hours.
THROTTLE_CODES = {"dingtalk": (-1, 130101, 410100), "feishu": (11232,), "wecom": (-1, 45009, 45033)}
MAX_ITEMS = 5
MAX_CHIPS = 12


@dataclass(frozen=True)
class Post:
    body: bytes
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)


def notify(
    result: RunResult,
    wanted: Notify,
    channels: Mapping[str, Channel],
    folder: Path,
    log: Callable[[str], None],
) -> None:
    """Post the result to each wanted channel, once for each outcome however often the run is reported.

    Errors are logged, never raised.
    """
    if not set(occasions(result)) & set(wanted.when):
        return
    for name in wanted.to:
        receipt = folder / "notified" / f"{name}-{_outcome(result)}"
        if fresh(receipt).exists():
            continue
        try:
            _post(result, name, channels.get(name))
            log(f"notified {name}")
            write_atomic(receipt, "")
        except WorkError as error:
            log(f"{name} was not notified: {error}")
        except OSError as error:
            log(f"{name} may be notified again: {error}")


def failed_start(
    run: str, pipeline: str, cluster: str, started_at: str, errors: list[str], bundle: Bundle | None = None
) -> RunResult:
    """Return the result of a run that failed before it planned any job."""
    return RunResult(
        run=run,
        pipeline=pipeline,
        cluster=cluster,
        status="failed",
        started_at=started_at,
        finished_at=clock.timestamp(),
        points=[],
        origin=bundle.origin if bundle else None,
        errors=errors,
        explain_steps=bundle.explain_steps if bundle else None,
    )


def early_failure(run: str, bundle: Bundle, workflow: Mapping[str, Any]) -> RunResult:
    """Return the result of a Workflow that failed before it had a run, from the messages of its pods."""
    status = workflow.get("status", {})
    pods = (node for node in status.get("nodes", {}).values() if node["type"] == "Pod")
    errors = [own_message(pod.get("message", "")) for pod in pods if pod.get("phase") in ("Failed", "Error")]
    started_at = status.get("startedAt", clock.timestamp())
    result = failed_start(run, bundle.pipeline["name"], bundle.cluster.name, started_at, errors, bundle)
    return result.model_copy(update={"origin": origin_of(workflow)})


def notify_early_failure(result: RunResult, bundle: Bundle, log: Callable[[str], None]) -> None:
    """Post a notice from the exit handler, which has no volume for receipts."""
    if wanted := Pipeline.model_validate(bundle.pipeline).notify:
        with tempfile.TemporaryDirectory() as receipts:
            notify(result, wanted, bundle.cluster.notify, Path(receipts), log)


def occasions(result: RunResult) -> list[Occasion]:
    ended: list[Occasion] = [] if result.status == "skipped" else [result.status]
    if any(trend.alert for trend in result.trends):
        ended.append("regressed")
    if finding_groups(result) or result.warnings:
        ended.append("warned")
    return ended


def message(result: RunResult) -> str:
    items = [
        *result.errors,
        *warnings(result),
        *(sentence for trend, sentence in flagged_trends(result) if trend.alert),
    ]
    for problem in failure_groups(result):
        name, *others = problem.messages
        more = f" and {len(others)} more" if others else ""
        advice = f" ({problem.failure.advice})" if problem.failure.advice else ""
        items.append(f"{name}{more}: {one_line(problem.failure.message, 250)}{advice}")
    items += [group.sentence for group in finding_groups(result)]
    lines = [
        f"[trainlane] {result.pipeline}: {status_line(result)}",
        *(one_line(line, 250) for line in answer_of(result).lines[:MAX_CHIPS]),
        f"Run {result.run} on {result.cluster}",
    ]
    lines += [f"- {one_line(item, 500)}" for item in items[:MAX_ITEMS]]
    if len(items) > MAX_ITEMS:
        lines.append(f"- and {len(items) - MAX_ITEMS} more")
    lines.append(
        f"Report: {result.store}/{REPORT_FILE}" if result.store else f"See: trainlane status {result.run}"
    )
    return "\n".join(lines)


def _dingtalk(result: RunResult, key: str) -> Post:
    now = str(round(time.time() * 1000))
    query = {"timestamp": now, "sign": _signature(key, f"{now}\n{key}")} if key else {}
    return Post(_json({"msgtype": "text", "text": {"content": message(result)}}), query)


def _feishu(result: RunResult, key: str) -> Post:
    now = str(int(time.time()))
    # Feishu puts both in the HMAC's key, and signs an empty message.
    signed = {"timestamp": now, "sign": _signature(f"{now}\n{key}", "")} if key else {}
    text = message(result).replace("<at", "< at")  # a tag in a log line would mention people
    return Post(_json({**signed, "msg_type": "text", "content": {"text": text}}))


def _wecom(result: RunResult, _key: str) -> Post:
    text = message(result).replace("<@", "< @")  # a tag in a log line would mention people
    body, _, link = text.rpartition("\n")
    budget = WECOM_TEXT_BYTES - len(f"…\n{link}".encode(errors="replace"))
    if len(encoded := body.encode(errors="replace")) > budget:
        text = f"{encoded[:budget].decode(errors='ignore')}…\n{link}"
    return Post(_json({"msgtype": "text", "text": {"content": text}}))


def _slack(result: RunResult, _key: str) -> Post:
    text = message(result).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return Post(_json({"text": text, "mrkdwn": False}))


def _webhook(result: RunResult, key: str) -> Post:
    document = {"occasions": occasions(result), "text": message(result), "result": bounded_summary(result)}
    body = _json({"format_version": FORMAT_VERSION, **document})
    signature = hmac.new(key.encode(), body, hashlib.sha256).hexdigest()
    return Post(body, headers={"X-Trainlane-Signature": f"sha256={signature}"} if key else {})


POSTS = {"dingtalk": _dingtalk, "feishu": _feishu, "slack": _slack, "wecom": _wecom, "webhook": _webhook}


def _post(result: RunResult, name: str, channel: Channel | None) -> None:
    import httpx2 as httpx

    if channel is None:
        raise WorkError("it needs a cluster file with that name under `notify`")
    prefix = notify_prefix(name)
    url, key = (os.environ.get(prefix + part, "").strip() for part in ("URL", "SIGNING_KEY"))
    if not url.startswith(("https://", "http://")):
        raise WorkError(
            f"the Secret {channel.secret} needs an address under the key URL (locally: {prefix}URL)"
        )
    for wait_s in (*WAITS_S, None):
        post, factor, advice = (
            POSTS[channel.type](result, key),
            1,
            f"check URL in the Secret {channel.secret}",
        )
        try:
            with api_client(url, timeout=TIMEOUT_S) as client:
                address = httpx.URL(url).copy_merge_params(post.query) if post.query else url
                headers = {"Content-Type": "application/json", **post.headers}
                answer = client.post(address, content=post.body, headers=headers)
        except InputError as error:
            raise WorkError(str(error)) from None
        except (httpx.RequestError, httpx.InvalidURL, ValueError) as error:
            problem = f"its address did not answer ({type(error).__name__})"
        else:
            code, reason = _refusal(answer.text)
            if code in THROTTLE_CODES.get(channel.type, ()):
                problem, factor = f"{channel.type} is limiting messages ({reason})", THROTTLED_WAIT_FACTOR
                advice = "schedule the run away from the whole and half hour, or give it a robot of its own"
            elif answer.status_code < 300:
                return _check_accepted(channel, code, reason)
            else:
                problem = f"its address answered HTTP {answer.status_code}"
                if answer.status_code != 429 and answer.status_code < 500:
                    break
        time.sleep(factor * (wait_s or 0))
    raise WorkError(f"{problem}; {advice}")


def _refusal(answer: str) -> tuple[object, str]:
    """Return the error code in a robot's answer (0 for none) and its text, or None if it is no robot's."""
    try:
        fields = dict(json.loads(answer))
    except (ValueError, TypeError):
        return None, ""
    code = fields.get("errcode") or fields.get("code") or 0
    return code, f"code {clip(str(code), 20)}, {clip(str(fields.get('errmsg') or fields.get('msg')), 200)}"


def _check_accepted(channel: Channel, code: object, reason: str) -> None:
    """Raise if a chat robot refused the message, which it does with HTTP 200 and an error code."""
    secret = f"in the Secret {channel.secret}"
    if channel.type not in THROTTLE_CODES:
        # Other services answer with codes of their own, such as 200. A robot's have five digits or more.
        if isinstance(code, int) and code >= 10_000:
            raise WorkError(
                f"its address refused ({reason}); a chat robot needs its own `type`, such as wecom"
            )
    elif code is None:
        raise WorkError(f"the answer is not a robot's; check URL {secret}")
    elif code and channel.type == "wecom":
        raise WorkError(f"wecom refused ({reason}); check URL {secret}")
    elif code:
        raise WorkError(
            f"{channel.type} refused ({reason}); check SIGNING_KEY {secret}, "
            "or give the robot the keyword trainlane"
        )


def _outcome(result: RunResult) -> str:
    jobs = [(job.status, job.attempts, job.cause) for point in result.points for job in point.jobs.values()]
    return digest([occasions(result), jobs, [trend.series for trend in result.trends if trend.alert]])[:12]


def _signature(key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


def _json(document: Any) -> bytes:
    return json.dumps(document).encode()
