"""A user's own names keep their meaning, whichever keys and metrics trainlane has or gains."""

import pytest

import trainlane
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.metrics import METRICS
from trainlane.configs.schema.pipeline import Pipeline

JOB = "name: p\njobs: {train: {run: x}}\n"
FORM_FIELDS = ("accelerator", "nodes")


@pytest.mark.parametrize(
    "name", sorted({*Pipeline.model_fields, *Job.model_fields, "explain"} - {*FORM_FIELDS})
)
def test_a_param_may_have_the_name_of_any_key(loaded, name):
    text = f"{JOB}params: {{{name}: a}}\n"

    overridden = loaded(text, {name: "b"})
    swept = loaded(text + f"sweep: {{grid: {{{name}: [c, d]}}}}")

    assert overridden.plan.points[0].jobs["train"].env == {name: "b"}
    assert [point.params for point in swept.plan.points] == [{name: "c"}, {name: "d"}]
    form = trainlane.render(overridden)[0]["spec"]["arguments"]["parameters"]
    assert [field["name"] for field in form] == [*FORM_FIELDS, *dict.fromkeys(["explain", name])]


@pytest.mark.parametrize("name", FORM_FIELDS)
def test_a_param_cannot_take_a_field_that_every_form_has(refusal, name):
    assert f"has its own field {name}; call it {name.upper()}" in refusal(f"{JOB}params: {{{name}: a}}")


def test_a_job_key_alone_is_answered_with_its_path(refusal):
    assert "write jobs.train.stall_timeout" in refusal(JOB, {"stall_timeout": "1m"})


def expecting(*names):
    return f"name: p\njobs: {{train: {{run: x, expect: {{{', '.join(f'{n}: {{min: 1}}' for n in names)}}}}}}}"


def test_a_name_near_a_metric_is_warned_of(loaded):
    assert loaded(expecting("token_per_s")).plan.warnings == [
        "jobs.train.expect.token_per_s fails the job unless it prints that name; did you mean `tokens_per_s`?"
    ]


def test_no_name_near_a_metric_is_refused(loaded):
    assert loaded(expecting(*(f"{name}2" for name in METRICS))).plan.points


def test_names_that_the_formats_give_get_no_warning(loaded):
    names = ("median_ttft_ms", "mean_itl_ms", "eval_loss", "all_reduce_avg_busbw_gbs", "grad_norm_mean")
    assert loaded(expecting(*names)).plan.warnings == []
