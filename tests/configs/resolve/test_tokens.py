import pytest

from tests.support.documents import cluster_with

BODY = "aB3" * 12
TOKEN = f"hf_{BODY}"
HEAD = "name: a\nparams: {P: x}\njobs:\n  train:\n    run: x\n"


@pytest.mark.parametrize(
    ("more", "flags", "where"),
    [
        ("env: {A: 'Bearer TOKEN'}", {}, "p.yaml:6: env.A"),
        ("env: {A: TOKEN}", {"env.A": "replaced"}, "p.yaml:6: env.A"),
        ("    env: {A: TOKEN}", {}, "p.yaml:6: jobs.train.env.A"),
        ("    nodes: TOKEN", {}, "p.yaml:6: jobs.train.nodes"),
        ("  login: {run: hf auth login --token TOKEN}", {}, "p.yaml:6: jobs.login.run"),
        ("sweep: {grid: {P: [a, TOKEN]}}", {}, "p.yaml:6: sweep.grid.P[1]"),
        ("sweep: {points: [{P: TOKEN}]}", {}, "p.yaml:6: sweep.points[0].P"),
        ("per_accelerator: {h100: {params: {P: TOKEN}}}", {}, "p.yaml:6: per_accelerator.h100.params.P"),
        ("", {"P": TOKEN}, "--set P"),
        (f"env: {{WANDB_API_KEY: {'0a' * 20}}}", {}, "p.yaml:6: env.WANDB_API_KEY"),
        ("", {"env.AWS_SECRET_ACCESS_KEY": f"{BODY}/+ab"}, "--set env.AWS_SECRET_ACCESS_KEY"),
        ("", {"env": f"{{A: {TOKEN}}}"}, "--set env"),
        ("accelerator: ./chip.yaml", {}, "the profile chip: env.A"),
    ],
    ids=range(13),
)
def test_a_token_is_refused_where_it_is_written_and_is_not_shown(refusal, tmp_path, more, flags, where):
    (tmp_path / "chip.yaml").write_text(f"name: chip\nextend: cpu\nenv: {{A: {TOKEN}}}")
    message = refusal(HEAD + more.replace("TOKEN", TOKEN), flags)
    assert message.startswith(f"{where}: holds a token")
    assert message.endswith("under the job's `secrets`")
    assert BODY not in message


def test_a_token_in_the_cluster_file_is_refused(refusal):
    message = refusal(HEAD, cluster=cluster_with(env={"A": TOKEN}))
    assert message.startswith("the cluster site: env.A: holds a token")


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        ("ghp_", BODY),
        ("sk-", "0a" * 16),
        ("sk-proj-", "aB3_-" * 12),
        ("AKIA", "A2" * 8),
        ("-----BEGIN RSA PRIVATE", f" KEY-----\n{BODY}"),
    ],
    ids=range(5),
)
def test_other_forms_are_refused_too(refusal, start, rest):
    assert "holds a token" in refusal(HEAD, {"P": start + rest})


@pytest.mark.parametrize(
    "value",
    [
        "hf_transfer",
        "/data/sk-learn_digits_split_version_2",
        "ASIAPACIFICREGIONSPEECH",
        "0a" * 20,
        "ms-swift",
    ],
)
def test_a_value_that_only_starts_like_a_token_is_taken(loaded, value):
    assert loaded(HEAD, {"P": value}).plan.warnings == []
