import csv
import io
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, finish, joined, log, nights
from trainlane.analysis.report.page import page
from trainlane.analysis.report.render import render
from trainlane.analysis.report.scaling import scalings
from trainlane.analysis.report.svg import Line, line_chart
from trainlane.analysis.report.tables import points_table
from trainlane.analysis.runs.rows import rows_of
from trainlane.core.records.results import Failure, RunResult

MARKUP = '"><script>alert(1)</script><img src=x> {{ 7*7 }} | [a](b) 训练'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href") or name.startswith("on")]

    def handle_data(self, data):
        self.text += data


def on(accelerator, devices, per_device, nodes=1, **params):
    job = {"accelerator": accelerator, "nodes": nodes, "devices": devices}
    return Trained([log(per_device * nodes * devices)], job=job, params=params)


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    failure = Failure(message=MARKUP, evidence=MARKUP + "!", advice=MARKUP, last_lines=[f"\x1b[31m{MARKUP}"])
    points = [on("a", 1, 10, P=MARKUP), on("a", 2, 9, P=MARKUP), on("b", 1, 5, P="x")]
    points += [Trained(["x"], "failed", failure), Trained(skipped=MARKUP)]
    volume = tmp_path_factory.mktemp("volume")
    finish(volume, points, "r0")
    return finish(volume, points, night=1)


def test_html_keeps_users_text_as_text_and_needs_nothing_else(marked_up):
    html = render(marked_up, "html")
    page = Page(html)
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.links
    assert not re.search(r"url\(|@import|data:|\x1b", html)
    assert page.text.count(MARKUP) >= 5


def test_markdown_keeps_users_text_as_text(marked_up):
    prose = [line for line in render(marked_up, "md").splitlines() if not line.startswith("    ")]
    assert not re.search(r"(?<!\\)[<\[]", "\n".join(prose))
    table = "\n".join(prose).split("## Job train\n\n")[1].split("\n\n")[0]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1


def test_json_reads_back(marked_up):
    assert RunResult.parse(render(marked_up, "json").encode(), "") == marked_up


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("--flag", "'--flag"),
        ("\tx", "'\tx"),
        ("-1e-5", "-1e-5"),
        ('a,"b"\r\n=c', 'a,"b"\r\n=c'),
    ],
)
def test_no_text_becomes_a_formula_in_csv(tmp_path, value, cell):
    text = render(finish(tmp_path, [Trained(params={"P": value})]), "csv")
    (line,) = csv.DictReader(io.StringIO(text, newline=""))
    assert (line["params.P"], float(line["tokens_per_s"])) == (cell, pytest.approx(1000))


def test_the_verdict_comes_first_and_a_cause_is_said_once(tmp_path):
    failed = [Trained(["x"], "failed", OUT_OF_MEMORY, params={"MBS": str(size)}) for size in (4, 8)]
    html = render(finish(tmp_path, [Trained(params={"MBS": "1"}), *failed]), "html")
    assert html.index("<h1>2 of 3 points failed") < html.index("<h2>")
    assert html.count(OUT_OF_MEMORY.advice) == 1


def test_the_trend_is_drawn_with_its_limit(tmp_path):
    html = render(nights(tmp_path, [1000] * 7), "html")
    assert 'class="limit"' in html
    assert "980.0" in html


def test_repeats_are_one_row_with_their_spread_and_a_crashed_one_is_not_averaged_in(tmp_path):
    points = [Trained([log(speed)]) for speed in (990, 1000, 1010)] + [
        Trained([log(5)], "failed", OUT_OF_MEMORY)
    ]
    header, (row,) = points_table(rows_of(finish(tmp_path, points)), job=False).plain()
    cells = dict(zip(header, row, strict=True))
    assert (cells["Status"], cells["Tokens/s"]) == ("3 of 4 succeeded (device-oom)", "1,000 ±1.0%")


def test_a_nan_loss_is_shown_in_every_form(tmp_path):
    result = finish(
        tmp_path, [Trained(), Trained([log() + '{"step": 9, "loss": NaN}\n'], job={"on_nan": "warn"})]
    )
    point = result.points[1]
    jobs = {"train": point.jobs["train"].model_copy(update={"findings": []})}
    from_before_findings = result.model_copy(update={"points": [point.model_copy(update={"jobs": jobs})]})
    for form in ("html", "md"):
        assert "nonfinite-loss" in render(result, form)
        assert "train ended with a loss that is NaN or infinite" in render(from_before_findings, form)
    assert ",NaN," in render(result, "csv")
    document = json.loads(render(result, "json"), parse_constant=pytest.fail)
    assert document["points"][1]["jobs"]["train"]["metrics"]["loss"] == "NaN"


@pytest.mark.parametrize("speed", [0, -1, 1e-300, 1e308])
def test_an_absurd_figure_costs_no_report(tmp_path, speed):
    absurd = Trained(
        [json.dumps({"step": 1, "tokens_per_s": speed, "step_time_s": speed}) + "\n"],
        job={"accelerator": "odd"},
    )
    finish(tmp_path, [on("a", 1, 1e30), absurd], "r0")
    assert "All 2 points succeeded" in render(finish(tmp_path, [on("a", 1, 1e30), absurd], night=1), "html")


def test_accelerators_are_compared_per_device_at_their_best_and_on_equal_settings(tmp_path):
    points = [on("small", 8, 100, MBS="1"), on("small", 8, 200, MBS="2"), on("big", 16, 80, MBS="1")]
    _, rows = page(finish(tmp_path, points)).jobs[0].rankings[0].table.plain()
    assert rows == [
        ["small", "200.0 (198.0 to 202.0)", "100%", "1", "1×8 MBS=2", "100%"],
        ["big", "80.00 (79.20 to 80.80)", "40%", "2", "1×16 MBS=1", "80% (1 pair)"],
    ]


def test_scaling_follows_a_batch_size_that_grows_with_the_nodes(tmp_path):
    points = [
        on("a", 8, speed * size, nodes, GBS=str(64 * nodes), MBS=str(size))
        for size in (1, 2)
        for nodes, speed in ((4, 80), (1, 100), (2, 90))
    ]
    found = {each.name: each.efficiency for each in scalings(rows_of(finish(tmp_path, points)))}
    assert found == dict.fromkeys(["a MBS=1", "a MBS=2"], pytest.approx({8: 1, 16: 0.9, 32: 0.8}))


def test_a_larger_model_on_more_nodes_is_not_taken_for_poor_scaling(tmp_path):
    points = [on("a", 8, 100, 1, SIZE="7B"), on("a", 8, 90, 2, SIZE="7B"), on("a", 8, 10, 8, SIZE="70B")]
    found = {each.name: each.efficiency for each in scalings(rows_of(finish(tmp_path, points)))}
    assert found == {"a SIZE=7B": pytest.approx({8: 1, 16: 0.9})}


def test_two_clusters_runs_fill_each_others_gaps(tmp_path):
    def lacking(accelerator):
        return Trained(skipped="not here", job={"accelerator": accelerator})

    east = finish(tmp_path, [on("a", 8, 100), lacking("b"), lacking("c")], "east")
    west = finish(tmp_path, [lacking("a"), on("b", 8, 50)], "west")
    both = joined([east, west])
    assert [(point.id, point.status) for point in both.points] == [
        ("east/p0", "succeeded"),
        ("east/p2", "skipped"),
        ("west/p1", "succeeded"),
    ]
    assert "| 50% | 2 (loss not verified) |" in render(both, "md").replace("\\", "")


@given(
    st.lists(st.tuples(st.integers(0, 10**12).map(float), st.floats(-1e299, 1e299)), min_size=1, max_size=8)
)
def test_any_line_is_drawn_inside_its_chart(points):
    chart = line_chart("", [Line("", points)])
    left, top, right, bottom = chart.box
    assert all(left <= x <= right and top <= y <= bottom for x, y in chart.lines[0].points)
    assert 2 <= len(chart.y_ticks) <= 8


def in_a_browser(tmp_path, html):
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        shutil.which("chromium") or "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        *offline,
    ]
    command += [f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "report.html").as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


@pytest.mark.real
def test_the_bars_of_a_table_start_on_one_line_however_long_their_figures_are(tmp_path):
    points = [Trained([log(speed, 12)], job={"accelerator": f"c{speed}"}) for speed in (50, 900_000)]
    measure = """<script>document.title = [...document.querySelectorAll("table:has(.bar)")].map(table =>
        new Set([...table.querySelectorAll(".bar")].map(bar => bar.getBoundingClientRect().left)).size
    )</script>"""
    html = re.sub(
        r"<meta http-equiv[^>]*>", "", render(finish(tmp_path, points), "html")
    )  # it forbids scripts
    assert "<title>1,1</title>" in in_a_browser(tmp_path, html + measure)


@pytest.mark.real
def test_a_browser_reads_the_report_as_we_do(tmp_path, marked_up):
    page = Page(in_a_browser(tmp_path, render(marked_up, "html")))
    assert {"h1", "table", "polyline"} <= page.tags
    assert not page.tags & {"script", "img"}
    assert MARKUP in page.text
