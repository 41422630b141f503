import pytest

from trainlane.client.argo.apply import publish
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError, WorkError


def ours(kind, **spec):
    return {
        "kind": kind,
        "metadata": {"name": "demo", "labels": {"trainlane/pipeline": "demo"}},
        "spec": spec,
    }


def actions(template, cron):
    return [(change.kind, change.action) for change in publish(ArgoRuns().transport, template, cron)]


def test_the_cron_workflow_follows_the_schedule(argo):
    template, nightly = (
        ours("WorkflowTemplate", entrypoint="a"),
        ours("CronWorkflow", schedules=["0 2 * * *"]),
    )
    assert actions(template, nightly) == [("WorkflowTemplate", "created"), ("CronWorkflow", "created")]
    hourly = ours("CronWorkflow", schedules=["@hourly"])
    assert actions(template, hourly) == [("WorkflowTemplate", "unchanged"), ("CronWorkflow", "updated")]
    assert actions(template, None) == [("WorkflowTemplate", "unchanged"), ("CronWorkflow", "deleted")]
    assert list(argo.objects) == [("workflow-templates", "demo")]


def test_a_schedule_waits_until_the_servers_cache_has_its_template_and_for_nothing_else(argo):
    unseen = (400, 'cannot validate Workflow: workflowtemplates.argoproj.io "demo" not found')
    argo.write_refusals["cron-workflows"] = [unseen, (400, "cron schedule is malformed"), unseen]
    with pytest.raises(WorkError, match="malformed"):
        actions(ours("WorkflowTemplate"), ours("CronWorkflow"))
    assert actions(ours("WorkflowTemplate"), ours("CronWorkflow"))[-1] == ("CronWorkflow", "created")


def test_a_schedule_under_an_earlier_name_is_replaced(argo):
    for name in ("demo-old", "demo-new"):
        cron = ours("CronWorkflow")
        cron["metadata"]["name"] = name
        actions(ours("WorkflowTemplate"), cron)
    assert list(argo.objects) == [("workflow-templates", "demo"), ("cron-workflows", "demo-new")]


def test_a_suspended_schedule_stays_suspended_and_keeps_its_active_runs(argo):
    active = {"active": [{"name": "demo-1"}]}
    argo.objects["cron-workflows", "demo"] = ours("CronWorkflow", suspend=True, when="x") | {"status": active}
    actions(ours("WorkflowTemplate"), ours("CronWorkflow", schedules=["@hourly"]))
    stored = argo.objects["cron-workflows", "demo"]
    assert (stored["spec"], stored["status"]) == ({"schedules": ["@hourly"], "suspend": True}, active)


def test_somebody_elses_object_of_that_name_is_neither_overwritten_nor_deleted(argo):
    theirs = {"kind": "CronWorkflow", "metadata": {"name": "demo"}, "spec": {"schedules": ["@daily"]}}
    argo.objects["cron-workflows", "demo"] = theirs
    with pytest.raises(InputError, match="CronWorkflow demo that was not made from this pipeline"):
        actions(ours("WorkflowTemplate"), ours("CronWorkflow"))
    assert argo.objects == {("cron-workflows", "demo"): theirs}
    assert actions(ours("WorkflowTemplate"), None) == [("WorkflowTemplate", "created")]
    assert argo.objects["cron-workflows", "demo"] == theirs
