import hashlib
import json

import pytest

from tests.support.finished_runs import Trained, train
from tests.support.object_storage import refusal
from tests.support.staging import MIB, noise, open_lab, read_tree, write_tree
from trainlane.configs.errors import InputError, WorkError
from trainlane.steps.collect.upload import check_addresses, upload

MANIFEST = "trainlane-upload.json"
WHOLE = {"model/config.json": b"1", "model/model.safetensors": b"old"}
SHARDS = {"model/config.json": b"2", "model/shard-1": b"a", "model/shard-2": b"b"}


class Site:
    def __init__(self, lab, scheme):
        self.lab, self.server, self.url = lab, lab.serve(scheme, {}), f"{scheme}://bucket/m"
        self._request, self._runs = train(lab.volume, Trained()), 0

    def request(self, parts=None, job="train", pipeline="ours"):
        self._runs += 1
        parts = {part: self.url + below for part, below in (parts or {"model": ""}).items()}
        spec = self._request.job.model_copy(update={"name": job, "upload": parts})
        return self._request.model_copy(update={"run": f"r{self._runs}", "pipeline": pipeline, "job": spec})

    def upload(self, files, *arguments, **options):
        """Return the failure's message, or None."""
        request = self.request(*arguments, **options)
        failure = upload(request, write_tree(self.lab.volume / request.run, files), self.lab.volume, print)
        return failure and failure.message

    def files(self):
        return {key[2:]: data for key, data in self.server.files.items() if not key.endswith(MANIFEST)}

    def manifest(self, folder=""):
        return json.loads(self.server.files[f"m/{folder}{MANIFEST}"])


def landed(files):
    return {name.partition("/")[2]: data for name, data in files.items()}


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    for lab in open_lab(tmp_path, monkeypatch):
        yield Site(lab, getattr(request, "param", "s3"))


@pytest.mark.parametrize("site", ["s3", "oss"], indirect=True)
def test_an_upload_replaces_the_last_one(site):
    new = SHARDS | {"model/shard-2": noise(9 * MIB)}
    site.server.files["m-other/kept"] = b""
    assert site.upload(WHOLE) is site.upload(new) is None
    assert site.server.files.pop("m-other/kept") == b""
    assert site.files() == landed(new)
    assert site.manifest() == {
        "format_version": 1,
        "run": "r2",
        "owner": {"pipeline": "ours", "job": "train"},
        "complete": True,
        "files": [
            {"path": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            for name, data in landed(new).items()
        ],
    }
    assert read_tree(site.lab.stage(source=site.url).path) == landed(new)


@pytest.mark.parametrize(("method", "name"), [("DELETE", "model.safetensors"), ("PUT", "shard-2")])
def test_an_interrupted_upload_says_so_and_the_next_one_clears_both_up(site, method, name):
    site.upload(WHOLE)
    answer = site.server.answer
    site.server.answer = lambda it: (
        refusal(403, "AccessDenied") if (it.method, it.path) == (method, f"/bucket/m/{name}") else answer(it)
    )
    assert f"s3:{method.title()}Object" in site.upload(SHARDS)
    assert not {"model.safetensors", "shard-1"} <= {*site.files()}
    assert [file["path"] for file in site.manifest()["files"]] == sorted(landed(WHOLE | SHARDS))
    with pytest.raises(WorkError, match="the upload of the run r2 is not complete"):
        site.lab.stage(source=site.url)
    site.server.files["data/a"] = b""
    assert read_tree(site.lab.stage(source="s3://bucket", exclude=["m"]).path) == {"data/a": b""}
    del site.server.files["data/a"]
    site.server.answer = answer
    assert site.upload({"model/third": b"3"}) is None
    assert (site.files(), site.manifest()["complete"]) == ({"third": b"3"}, True)


@pytest.mark.parametrize(
    ("parts", "owner"),
    [(None, {"job": "other"}), (None, {"pipeline": "x"}), ({"model": "/a"}, {"pipeline": "x"})],
)
def test_another_owners_upload_is_refused_before_training_and_after(site, parts, owner):
    site.upload(WHOLE, parts, **owner)
    before = dict(site.server.files)
    with pytest.raises(InputError, match=r"jobs.train.upload: .* upload of the job .*model.safetensors"):
        check_addresses([site.request()], print)
    assert "Upload to another address" in site.upload(WHOLE)
    assert site.server.files == before


def test_files_with_no_manifest_are_replaced_but_never_removed(site):
    site.server.files.update({f"m/{name}": data for name, data in landed(WHOLE).items()})
    before, said = dict(site.server.files), []
    check_addresses([site.request()], said.append)
    assert "config.json, model.safetensors" in said[0]
    assert "no upload lists: model.safetensors. Upload to another address" in site.upload(SHARDS)
    assert site.server.files == before
    assert site.upload(WHOLE) is site.upload(SHARDS) is None
    site.server.files["m/README.md"] = b"someone's"
    assert "no upload lists: README.md." in site.upload(WHOLE)


def test_parts_share_an_address_or_lie_inside_each_other(site):
    parts = {"model": "", "score.txt": "/", "tokenizer": "/tokenizer"}
    site.server.files["m/tokenizer/v1"] = b"from before there were manifests"
    assert site.upload(WHOLE | {"score.txt": b"1", "tokenizer/v1": b""}, parts) is None
    assert site.upload({"report/a": b""}, {"report": "/report"}, job="evaluate") is None
    assert site.upload(SHARDS | {"score.txt": b"2", "tokenizer/v2": b""}, parts) is None
    assert site.files() == landed(SHARDS) | {"score.txt": b"2", "tokenizer/v2": b"", "report/a": b""}
    assert site.manifest()["run"] == site.manifest("tokenizer/")["run"] == "r3"
    assert "report/a would land in the folder of another" in site.upload({"model/report/a": b""})
    assert "two parts have a file x" in site.upload({"a/x": b"", "b/x": b""}, {"a": "", "b": ""})


def test_no_part_is_uploaded_unless_all_can_be(site):
    site.server.files["m/b/stranger"] = b""
    assert "stranger" in site.upload({"a/x": b"", "b/x": b""}, {"a": "/a", "b": "/b"})
    assert "did not write it" in site.upload({"a/x": b""}, {"a": "/a", "c": "/c"})
    assert "not valid UTF-8" in site.upload({"model/\udcca": b""}, {"model": "/a"})
    assert [*site.server.files] == ["m/b/stranger"]


def test_two_jobs_cannot_share_an_address(site):
    with pytest.raises(InputError, match="the jobs a and b both upload to s3://bucket/m;"):
        check_addresses([site.request(job="a"), site.request({"model": "/"}, job="b")], print)


def test_a_damaged_manifest_is_refused_and_a_copied_one_is_left_out(site):
    assert site.upload(WHOLE | {f"model/{MANIFEST}": b"{", f"model/base/{MANIFEST}": b"{"}) is None
    assert len(site.server.files) == 3
    site.server.files[f"m/{MANIFEST}"] = b"{"
    with pytest.raises(InputError, match=r"is damaged.*empty the address"):
        check_addresses([site.request()], print)
    assert "is damaged" in site.upload(WHOLE)


def test_a_bucket_that_is_down_stops_no_training(site):
    site.server.fail(refusal(503, "SlowDown"))
    said = []
    check_addresses([site.request()], said.append)
    assert "could not be checked" in said[0]


def test_two_uploads_at_once_are_not_complete(site):
    answer, second = site.server.answer, []

    def overtaken(request):
        if request.path.endswith("model.safetensors") and not second:
            second.append("started")
            second.append(site.upload(SHARDS))
        return answer(request)

    site.server.answer = overtaken
    assert "the run r2 uploaded there at the same time" in site.upload(WHOLE)
    assert (second, site.manifest()["complete"]) == (["started", None], False)
    assert site.upload(SHARDS) is None
    assert site.files() == landed(SHARDS)
