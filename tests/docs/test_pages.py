"""The manual's examples load and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from scripts import reference
from trainlane.configs.loading.cluster_file import load_cluster
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.schema.findings import FINDINGS
from trainlane.configs.version import VERSION
from trainlane.pipelines.recipe_index import load_pipeline

REPOSITORY = Path(__file__).parents[2]
PAGES = [*REPOSITORY.glob("*.md"), *sorted(REPOSITORY.glob("docs/**/*.md"))]


def name(page):
    return str(page.relative_to(REPOSITORY))


def blocks(language):
    found = [
        pytest.param(block, id=f"{name(page)}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    ]
    assert found
    return found


def test_the_reference_is_current():
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run: make docs"


@pytest.mark.parametrize("block", blocks("yaml"))
def test_a_yaml_example_is_a_valid_document_or_a_part_of_one(block, tmp_path):
    data = yaml.load(block, yaml.BaseLoader)
    path = tmp_path / "example.yaml"
    path.write_text(block)
    if isinstance(data, list) or "signatures" in data:
        from trainlane.analysis.diagnosis.api import diagnose_logs

        assert diagnose_logs([Path(__file__)], [path]).cause is None
    elif "apiVersion" in data:  # a Role, which a test on the cluster applies
        assert data["kind"] == "Role"
    elif "extend" in data and "jobs" not in data:
        assert load_profiles(files={"example": path})["example"].name == data["name"]
    elif block.startswith("# cluster") or data.keys() & {
        "volume",
        "pai",
        "accelerators",
        "buckets",
        "store",
        "queue",
        "argo",
        "registries",
        "mlflow",
    }:
        path.write_text(yaml.safe_dump({"name": "c", "volume": {"claim": "c"}} | data))
        assert load_cluster(path)
    else:
        whole = (
            data
            if data.keys() & {"jobs", "models", "datasets", "code", "schedule", "notify", "parity", "sweep"}
            else {"jobs": {"train": data}}
        )
        jobs = {name: {"run": "x"} | job for name, job in whole.get("jobs", {}).items()}
        path.write_text(yaml.safe_dump({"name": "p"} | whole | {"jobs": jobs}))
        (tmp_path / "src").mkdir()
        assert load_pipeline(path).plan.points


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    (block,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.S)
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    exec(block, {})

    assert capsys.readouterr().out == "WorkflowTemplate succeeded 1.0\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_a_page_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")

    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = (REPOSITORY / "README.md").read_text()

    assert [name(page) for page in PAGES if f"({name(page)})" not in readme] == ["README.md"]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "|".join(path.parent.name for path in REPOSITORY.glob("*/__init__.py"))
    named = re.findall(rf"`((?:{folders}|src/trainlane|tests|scripts|examples)/[\w./*-]*)`", page.read_text())

    assert [path for path in named if not any(REPOSITORY.glob(path))] == []


def test_the_image_tags_and_the_changelog_are_of_this_version():
    tags = {tag for page in PAGES for tag in re.findall(r"trainlane:(\d[\d.]*\d)", page.read_text())}

    assert tags == {VERSION}
    assert f"\n## {VERSION}\n" in (REPOSITORY / "CHANGELOG.md").read_text()


def test_the_manual_lists_each_kind_of_finding():
    section = (REPOSITORY / "docs/reference/metrics.md").read_text().split("## Findings")[1].split("\n#")[0]
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", section, re.M)) == sorted(FINDINGS)
