import socket
from hashlib import sha256

import pytest

from tests.support.loopback import Reply
from tests.support.object_storage import KEY_ID, refusal
from tests.support.staging import MIB, noise, open_lab, write_tree
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.schema.cluster import Bucket
from trainlane.core.storage import bucket_store
from trainlane.core.storage.open import open_store


@pytest.fixture
def lab(tmp_path, monkeypatch):
    yield from open_lab(tmp_path, monkeypatch)


@pytest.fixture(params=["folder", "s3", "oss"])
def store(request, lab):
    if request.param == "folder":
        return open_store(str(lab.folder / "store"))
    lab.serve(request.param, {"results-old/x": b"", "results/runs/": b""}).page_size = 2
    return open_store(f"{request.param}://bucket/results/")


@pytest.mark.parametrize("look", ["get", "open", "list", "children"])
def test_what_cannot_be_read_in_a_folder_is_not_taken_for_absent(tmp_path, look):
    (tmp_path / "history").symlink_to("history")  # an error that root gets too
    with pytest.raises(WorkError, match="cannot use"):
        getattr(open_store(str(tmp_path)), look)("history/p")


def test_every_store_behaves_alike(store, lab):
    assert (store.get("runs/a"), store.list(""), store.children("runs")) == (None, [], [])
    files = {"a b+%.txt": b"1", "深/large": noise(9 * MIB), "empty": b""}
    folder = write_tree(lab.folder / "output", files)
    store.put("runs/r1/run.json", b"old")
    store.put("runs/r1/run.json", b"new")
    store.put_file("runs/r10", folder / "a b+%.txt")
    sent = store.put_files({f"runs/r2/{name}": folder / name for name in files})
    assert sent == {f"runs/r2/{name}": (len(data), sha256(data).hexdigest()) for name, data in files.items()}
    assert store.get("runs/r1/run.json") == b"new"
    assert store.get("runs/r1") is None
    assert {name: store.get(f"runs/r2/{name}") for name in files} == files
    assert store.list("runs/r1") == store.list("runs/r1/") == ["runs/r1/run.json"]
    assert store.list("") == ["runs/r1/run.json", "runs/r10", *(f"runs/r2/{name}" for name in sorted(files))]
    assert (store.children(""), store.children("runs")) == (["runs"], ["r1", "r10", "r2"])
    store.delete(["runs/r2/a b+%.txt", "runs/r2/深/large", "runs/r2/absent"])
    assert store.list("runs/r2") == ["runs/r2/empty"]
    assert store.url("runs/r1").endswith(("store/runs/r1", "://bucket/results/runs/r1"))
    with pytest.raises(InputError, match="outside the store"):
        store.put("../x", b"")
    with pytest.raises(WorkError, match="absent"):
        store.put_files({"x": lab.folder / "absent"})
    with pytest.raises(WorkError, match="absent"):
        store.put_file("x", lab.folder / "absent")


def test_an_upload_is_one_that_oss_accepts(lab):
    oss = lab.serve("oss", {})
    open_store("oss://bucket").put("report.html", noise(MIB))
    headers = oss.requests[-1].headers
    assert (oss.files, headers["Content-Type"]) == ({"report.html": noise(MIB)}, "text/html")
    assert f"Credential={KEY_ID}/" in headers["Authorization"]
    assert not any(word in str(headers).lower() for word in ("chunked", "trailer", "checksum", "streaming"))


@pytest.mark.parametrize(
    "setting",
    [
        {"AWS_REGION": "a\nb"},
        {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "AWS_PROFILE": "absent"},
        {"HTTP_PROXY": "gopher://me:sesame@127.0.0.1:9"},
    ],
)
def test_a_bad_setting_is_a_plain_error(lab, setting):
    """The steps go on after such an error, where any other would cost the run its report."""
    lab.serve("s3", {})
    lab.set(**setting)
    with pytest.raises(TrainlaneError, match=r"region|absent|gopher") as error:
        open_store("s3://bucket/x").put("k", b"")
    assert "sesame" not in str(error.value)


def test_a_bucket_in_another_region_is_followed(lab):
    s3 = lab.serve("s3", {})
    s3.region = "eu-west-1"
    open_store("s3://bucket").put("k", b"1")
    assert s3.files == {"k": b"1"}


def test_a_busy_server_gets_the_whole_part_again(lab):
    s3, data, refused = lab.serve("s3", {}), noise(9 * MIB), set()

    def once_for_each_request(request, reply):
        if "uploadId" in request.query and request.method == "PUT" and request.target not in refused:
            refused.add(request.target)
            return Reply(503)
        return None

    s3.fail(once_for_each_request)
    open_store("s3://bucket").put_file("k", write_tree(lab.folder, {"k": data}) / "k")
    assert (len(refused), s3.files["k"] == data) == (2, True)


def test_an_upload_that_fails_late_is_an_error_and_leaves_no_parts(lab):
    s3, late = lab.serve("s3", {}), refusal(200, "InternalError")
    lab.monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    s3.fail(lambda request, reply: late if request.method == "POST" and "uploadId" in request.query else None)
    with pytest.raises(WorkError, match="answered with HTTP 200, but failed"):
        open_store("s3://bucket").put("k", noise(9 * MIB))
    assert s3.requests[-1].method == "DELETE"


@pytest.fixture
def silent(lab):
    """A port that accepts connections and never answers."""
    lab.serve("s3", {})
    lab.monkeypatch.setattr(bucket_store, "FIRST_ANSWER_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        lab.set(AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield


def test_a_silent_store_is_given_up_after_one_short_wait(silent):
    with pytest.raises(
        WorkError, match=r"s3://bucket/k: no answer in .* check the endpoint and the network$"
    ):
        open_store("s3://bucket").put("k", b"")


def test_an_upload_says_that_it_waits_for_a_silent_bucket(silent):
    said = []
    with pytest.raises(WorkError, match="tried 7 times"):
        open_store("s3://bucket", waiting=said.append).put("k", b"")
    assert "no answer in" in said[0]


def test_a_name_that_is_not_utf8_is_a_plain_error(lab):
    lab.serve("s3", {})
    with pytest.raises(WorkError, match="is not valid UTF-8") as refused:
        open_store("s3://bucket").put("\udcca\udcfd", b"")
    assert rb"\udcca" in str(refused.value).encode()


def test_a_refusal_is_advice_and_never_an_absent_key(lab):
    lab.serve("oss", {})
    anonymous = open_store("oss://bucket/x", {"bucket": Bucket(anonymous=True)})
    with pytest.raises(WorkError, match="no right to write it without keys; set OSS_ACCESS_KEY_ID"):
        anonymous.put("k", b"")
    with pytest.raises(WorkError, match="no right to read"):
        anonymous.get("k")
    with pytest.raises(WorkError, match="no bucket named other"):
        open_store("oss://other").get("k")
    lab.set(OSS_ENDPOINT="http://oss-cn-beijing.aliyuncs.com")
    with pytest.raises(WorkError, match="its endpoint is oss-cn-wulanchabu"):
        open_store("oss://bucket").list("")
    with pytest.raises(InputError, match="must be oss://"):
        open_store("gs://bucket")


def test_content_can_be_read_as_a_file(store):
    store.put("a/b", content := bytes(range(256)) * 9000)
    with store.open("a/b") as file, store.open("a/absent") as absent:
        assert (file.read(), file.seek(1), file.read(1), absent.read()) == (content, 1, b"\1", b"")
