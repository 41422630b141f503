"""A job's own section of the report."""

import pytest

from tests.support.finished_runs import Trained, train
from trainlane.steps.collect.own_page import PAGE_FILE
from trainlane.steps.collect.step import collect


def collected(volume, content, **job):
    request = train(volume, Trained())
    request = request.model_copy(update={"job": request.job.model_copy(update=job)})
    (volume / request.folder / "output").mkdir(exist_ok=True)
    (volume / request.folder / "output" / PAGE_FILE).write_bytes(content)
    return collect(request, volume, print)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_plain_value_is_shown_as_text(tmp_path, encoding):
    text = '{"lines": [3], "tables": [{"header": ["名", 2], "rows": [[10, 0.5], [true, null]]}]}'

    page = collected(tmp_path, text.encode(encoding)).page

    assert page.lines == ["3"]
    assert page.tables[0].header == ["名", "2"]
    assert page.tables[0].rows == [["10", "0.5"], ["true", ""]]


def test_a_cell_that_is_no_plain_value_is_named(tmp_path):
    result = collected(tmp_path, b'{"tables": [{"header": ["a"], "rows": [[[1]]]}]}')

    assert result.page is None
    assert f"{PAGE_FILE} is not shown: tables.0.rows.0.0 Input should be a valid string" in result.notes


def test_a_page_is_not_read_without_the_secrets_that_mask_it(tmp_path, monkeypatch):
    """So it is where the report step collects a job that was stopped."""
    monkeypatch.delenv("MINE", raising=False)
    result = collected(tmp_path, b'{"lines": ["zebra-crossing"]}', secrets=["MINE"])
    assert result.page is None
    assert "secrets were not at hand" in result.notes[-1]
