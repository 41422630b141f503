import base64
import hashlib
import hmac
import json

import pytest

from tests.support.chat_robot import KEY, chat_robot
from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, nights
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.pipeline import Notify
from trainlane.core.records.results import Failure, Finding, RunResult
from trainlane.steps.report import notify
from trainlane.steps.report.notify import early_failure, notify_early_failure
from trainlane.steps.report.step import report

FAILED = Trained(["oom\n"], "failed", OUT_OF_MEMORY)


@pytest.fixture
def robot(monkeypatch):
    monkeypatch.setattr(notify, "WAITS_S", (0, 0))
    with chat_robot(monkeypatch) as server:
        yield server


def through(kind, **wanted):
    on = cluster(notify={"on-call": {"type": kind, "secret": "robot"}})
    return {"on": on, "notify": Notify(to=["on-call"], **wanted)}


def signed(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


def test_dingtalk_is_signed_in_the_query(tmp_path, robot):
    finish(tmp_path, [FAILED], **through("dingtalk"))
    ((query, _, body),) = robot.posts
    assert query["access_token"] == ["dummy-token"]
    assert len(query["timestamp"][0]) == 13
    assert query["sign"] == [signed(KEY, f"{query['timestamp'][0]}\n{KEY}")]
    assert json.loads(body) == {
        "msgtype": "text",
        "text": {
            "content": "[trainlane] sft: Failed\nRun r1 on lab\n"
            f"- train: {OUT_OF_MEMORY.message} ({OUT_OF_MEMORY.advice})\nSee: trainlane status r1"
        },
    }


def test_feishu_is_signed_in_the_body(tmp_path, robot):
    finish(tmp_path, [FAILED], **through("feishu"))
    body = json.loads(robot.posts[0][2])
    assert body["sign"] == signed(f"{body['timestamp']}\n{KEY}", "")
    assert (body["msg_type"], len(body["timestamp"])) == ("text", 10)
    assert OUT_OF_MEMORY.message in body["content"]["text"]


def test_a_log_line_cannot_mention_a_slack_channel(tmp_path, robot):
    finish(tmp_path, [Trained(["x"], "failed", Failure(message="<!channel> & co"))], **through("slack"))
    assert "&lt;!channel&gt; &amp; co" in json.loads(robot.posts[0][2])["text"]


def test_a_webhook_gets_the_result_and_a_signature(tmp_path, robot):
    finish(tmp_path, [FAILED], **through("webhook"))
    ((_, headers, body),) = robot.posts
    assert headers["X-Trainlane-Signature"] == "sha256=" + hmac.new(KEY.encode(), body, "sha256").hexdigest()
    assert json.loads(body)["occasions"] == ["failed"]
    assert RunResult.model_validate(json.loads(body)["result"]).points[0].jobs["train"].cause == "device-oom"


def test_a_regression_is_posted_but_not_a_suspect_or_a_success(tmp_path, robot):
    nights(tmp_path, [1000] * 10 + [900], **through("slack"))
    assert robot.posts == []
    nights(tmp_path, [900], 11, **through("slack"))
    assert "has regressed: Tokens/s per device 900.0, -10.0%" in json.loads(robot.posts[0][2])["text"]


def test_each_outcome_is_posted_once(tmp_path, robot):
    settings = through("slack", when=["failed", "succeeded"])
    finish(tmp_path, [FAILED], **settings)
    report("r1", tmp_path, print)
    assert len(robot.posts) == 1
    finish(tmp_path, [Trained(["oom\n", "done\n"])], **settings)
    assert len(robot.posts) == 2


def test_a_busy_server_is_tried_again(tmp_path, robot):
    robot.answers, notices = [(503, b""), (429, b"")], []
    finish(tmp_path, [FAILED], notices=notices, **through("slack"))
    assert (len(robot.posts), notices) == (3, ["notified on-call"])


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([(404, b"")], "HTTP 404"),
        ([(500, b"")] * 3, "HTTP 500"),
        ([(200, b'{"errcode": 310000, "errmsg": "sign not match"}')], "sign not match"),
        ([(200, b"<html>")], "not a robot's"),
    ],
)
def test_a_failed_post_loses_nothing_shows_no_token_and_is_made_up_for(tmp_path, robot, answers, words):
    robot.answers, notices = list(answers), []
    finish(tmp_path, [FAILED], notices=notices, **through("dingtalk"))
    assert words in notices[0]
    assert "dummy" not in notices[0]
    assert (tmp_path / "runs/r1/results.json").exists()
    report("r1", tmp_path, print)
    assert len(robot.posts) == len(answers) + 1


@pytest.mark.parametrize("url", ["", "http://127.0.0.1:99999/dummy-token"])
def test_an_address_that_cannot_work_is_not_shown(tmp_path, robot, monkeypatch, url):
    monkeypatch.setenv("TRAINLANE_NOTIFY_ON_CALL_URL", url)
    notices = []
    finish(tmp_path, [FAILED], notices=notices, **through("slack"))
    assert "Secret robot" in notices[0]
    assert "dummy" not in notices[0]


def test_a_run_that_fails_in_prepare_is_posted_with_its_error(robot):
    site = cluster(notify={"on-call": {"type": "slack", "secret": "s"}})
    bundle = Bundle(pipeline={"name": "nightly", "notify": {"to": "on-call"}}, profiles={}, cluster=site)
    failed = {"type": "Pod", "phase": "Failed", "message": "the Secret hub is missing"}

    workflow = {"metadata": {}, "status": {"nodes": {"a": failed, "b": failed | {"type": "DAG"}}}}

    notify_early_failure(early_failure("nightly-1", bundle, workflow), bundle, print)

    ((_, _, body),) = robot.posts
    assert "nightly: Failed before any job started" in json.loads(body)["text"]
    assert json.loads(body)["text"].count("the Secret hub is missing") == 1


def test_wecom_gets_text_that_fits_its_limit_and_mentions_nobody(tmp_path, robot):
    failures = [Failure(message=f"<@all> {number} " + "显存不足" * 60) for number in range(5)]
    points = [Trained(["x"], "failed", each, params={"N": each.message[7]}) for each in failures]
    finish(tmp_path, points, **through("wecom"))
    body = json.loads(robot.posts[0][2])
    text = body["text"]["content"]
    assert (body["msgtype"], "<@" in text) == ("text", False)
    assert 2000 < len(text.encode()) <= 2048
    assert text.endswith("…\nSee: trainlane status r1")


@pytest.mark.parametrize(
    ("kind", "throttled"),
    [
        ("feishu", (200, b'{"code": 11232, "msg": "frequency limited"}')),
        ("feishu", (400, b'{"code": 11232, "msg": "frequency limited"}')),
        ("wecom", (200, b'{"errcode": 45009, "errmsg": "api freq out of limit"}')),
    ],
)
def test_a_robot_that_limits_messages_is_tried_again(tmp_path, robot, kind, throttled):
    robot.answers, notices = [throttled] * 4, []
    finish(tmp_path, [FAILED], notices=notices, **through(kind))
    assert "is limiting messages" in notices[0]
    assert "SIGNING_KEY" not in notices[0]
    report("r1", tmp_path, notices.append)
    assert (len(robot.posts), notices[1:]) == (5, ["notified on-call"])


@pytest.mark.parametrize(
    ("kind", "answer", "notice"),
    [
        ("wecom", b'{"errcode": 93000, "errmsg": "invalid webhook url"}', "wecom refused (code 93000"),
        ("webhook", b'{"errcode": 40008, "errmsg": "invalid message type"}', "needs its own `type`"),
        ("webhook", b'{"code": 200}', "notified on-call"),
    ],
)
def test_a_refusal_with_http_200_is_no_success(tmp_path, robot, kind, answer, notice):
    robot.answers, notices = [(200, answer)], []
    finish(tmp_path, [FAILED], notices=notices, **through(kind))
    assert notice in notices[0]


def test_findings_are_posted_by_default(tmp_path, robot):
    finish(
        tmp_path,
        [Trained(result={"findings": [Finding(kind="straggler", message="rank 5 is slow")]})],
        **through("webhook"),
    )
    posted = json.loads(robot.posts[0][2])
    assert posted["occasions"] == ["succeeded", "warned"]
    assert "Succeeded, with 1 finding\nRun r1 on lab\n- straggler: rank 5 is slow" in posted["text"]
    assert posted["result"]["points"][0]["jobs"]["train"]["findings"][0]["kind"] == "straggler"
