"""Published logs of each framework give the values that are listed beside them."""

import gzip
import json
from functools import reduce
from statistics import median

import pytest
from click.testing import CliRunner

from trainlane.analysis.metrics.api import collect_logs
from trainlane.cli.commands.collect import command
from trainlane.core.atomic import to_json


def figures(result):
    def printed(name):
        return [step[name] for step in result.steps if step[name] is not None]

    def middle(name):
        return median(printed(name)) if printed(name) else None

    return {
        "format": result.format,
        "steps": len(result.steps),
        "first_step": result.steps[0]["step"],
        "last_step": result.steps[-1]["step"],
        "last_loss": result.summary.get("loss"),
        "median_step_time_s": middle("step_time_s"),
        "median_throughput": middle("throughput"),
        "throughput_unit": result.throughput_unit,
        "peak_busbw_gbs": result.summary.get("peak_busbw_gbs"),
        "avg_busbw_gbs": result.summary.get("avg_busbw_gbs"),
    }


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text, id="as-published"),
        pytest.param(gzip.compress, id="gzip"),
        pytest.param(lambda text: text.decode(errors="replace").encode("utf-16"), id="utf-16"),
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda text: b"\xff\xc0" + text.replace(b"\n", b"\n[rank0]: "), id="prefix"),
        pytest.param(lambda text: text.replace(b"\n", b"\x1b[0m\n\x1b[1;32m"), id="colour"),
    ],
)
def test_every_published_log_gives_its_expected_values(shared, tmp_path, save):
    folder = shared / "logs/metrics"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) >= 19
    for case in cases:
        path = tmp_path / case["file"]
        path.write_bytes(save((folder / case["file"]).read_bytes()))
        found = figures(collect_logs([path]))
        expected = {name: case[name] for name in found if name in case}
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=6e-7), case["file"]


def test_a_log_given_as_two_nodes_counts_no_step_twice(shared):
    for path in (shared / "logs/metrics").glob("*.log"):
        assert to_json(collect_logs([path, path]).to_dict()) == to_json(collect_logs([path]).to_dict()), (
            path.name
        )


def test_no_published_log_gives_a_finding_or_a_note_of_lost_records(shared):
    for path in (shared / "logs/metrics").glob("*.log"):
        result = collect_logs([path])
        assert result.to_dict()["findings"] == [], path.name
        assert not [note for note in result.notes if "could not be read" in note], path.name


def cases_in(folder, kind):
    return [case for case in json.loads((folder / "expected.json").read_text()) if case["kind"] == kind]


def test_every_case_of_a_broken_training_is_found(shared):
    cases = cases_in(shared / "cases-2", "run")
    assert len(cases) >= 10
    for case in cases:
        result = collect_logs([shared / "cases-2" / case["file"]])
        is_nan = case["expect"].get("status") == "failed"
        assert (bool(result.nan_loss), bool(result.findings)) == (is_nan, not is_nan), case["file"]


def test_no_loss_is_invented_from_the_logs_of_failures(shared):
    results = {path.name: collect_logs([path]) for path in (shared / "logs/failures").glob("*.log")}
    assert [name for name, result in results.items() if result.format == "generic"] == ["f23.log"]
    assert [name for name, result in results.items() if result.findings] == []


@pytest.mark.parametrize("folder", ["cases", "cases-2"])
def test_every_case_of_a_wrong_number_gives_the_right_one(shared, folder):
    cases = cases_in(shared / folder, "collect")
    assert len(cases) >= 12
    for case in cases:
        done = CliRunner().invoke(command, [str(shared / folder / case["file"]), *case["args"], "--json"])
        document = json.loads(done.stdout)
        found = {path: reduce(dict.get, path.split("."), document) for path in case["expect"]}
        assert found == pytest.approx(case["expect"], rel=case.get("tolerance", 0.005)), case["file"]
        assert document["findings"] == [], case["file"]
