from types import SimpleNamespace

import pytest

from tests.support.finished_runs import PIPELINE, cluster, nights
from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.store import open_history
from trainlane.analysis.load_results import read_result
from trainlane.configs.errors import InputError, WorkError
from trainlane.core.records.contracts import Owner
from trainlane.pipelines.recipe_index import load_pipeline
from trainlane.steps.entrypoint import main


def test_a_night_whose_input_cannot_be_pinned_is_in_the_history(tmp_path, monkeypatch):
    nights(tmp_path, [1000] * 8, first=-3650)
    (tmp_path / "p.yaml").write_text(f"name: {PIPELINE}\ndatasets: {{DATA: 'volume://absent'}}")
    monkeypatch.setattr(main, "_load", lambda _: load_pipeline(tmp_path / "p.yaml", cluster()))

    with pytest.raises(WorkError, match="volume://absent"):
        main.pin_inputs(SimpleNamespace(run="tonight", volume=tmp_path, owner=Owner(uid="u")))

    (series,), (run,), _ = read_history(open_history(str(tmp_path), {}, PIPELINE, pytest.fail))
    assert (run.file.run, run.status) == ("tonight", "failed")
    assert series.trend().verdict == "failed"
    assert "volume://absent" in series.trend().failure
    assert read_result("latest", tmp_path).run == "tonight"


def test_a_token_from_the_argo_ui_is_refused_but_a_stored_run_with_one_resumes(tmp_path, monkeypatch):
    token = "hf_" + "aB3" * 11
    (tmp_path / "p.yaml").write_text("name: p\nparams: {P: x}\njobs: {train: {run: x, image: i}}")
    bundle = load_pipeline(tmp_path / "p.yaml", cluster()).bundle
    form = {"metadata": {}, "spec": {"arguments": {"parameters": [{"name": "P", "value": token}]}}}
    monkeypatch.setattr(main, "_workflow", lambda _: form)

    with pytest.raises(InputError, match=r"P: holds a token.*`secrets`") as caught:
        main.pin_inputs(SimpleNamespace(bundle=lambda: bundle))

    assert token not in str(caught.value)
    resumed = SimpleNamespace(bundle=lambda: bundle.model_copy(update={"resumes": "old"}))
    assert main._load(resumed).plan.points[0].params == {"P": token}
