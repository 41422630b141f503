import pytest

from tests.support.loopback import Reply, json_reply
from tests.support.staging import MIB, checks_of, noise, read_tree
from trainlane.configs.errors import InputError, WorkError

MODEL = {"config.json": b"{}", "sub/notes.txt": b"notes", "model.bin": noise(MIB + 5)}
both_hubs = pytest.mark.parametrize("scheme", ["hf", "modelscope"])


@both_hubs
@pytest.mark.parametrize("kind", ["models", "datasets"])
def test_a_repository_is_pinned_to_its_commit_and_staged(lab, scheme, kind):
    hub = lab.serve(scheme, MODEL)
    pin = lab.pin(kind)
    assert (pin.revision, pin.files, pin.bytes) == (hub.refs[hub.branch], 3, MIB + 12)
    assert hub.fetched() == set()
    staged = lab.stage(kind, pin)
    assert staged.path == lab.volume / pin.path
    assert read_tree(staged.path) == MODEL
    assert checks_of(staged)["model.bin"] == "sha256"
    assert checks_of(staged)["config.json"] == ("git-blob" if scheme == "hf" else "sha256")
    at_hub = [r for r in hub.requests if "Signature" not in r.query]
    assert all(("/datasets/" in request.path) == (kind == "datasets") for request in at_hub)


@both_hubs
def test_a_push_after_pinning_changes_nothing(lab, scheme):
    hub = lab.serve(scheme, MODEL)
    pin = lab.pin()
    hub.push({"config.json": b"new"})
    assert read_tree(lab.stage(pin=pin).path) == MODEL


@both_hubs
def test_a_staged_pin_needs_no_network(lab, scheme):
    hub = lab.serve(scheme, MODEL)
    first = lab.stage()
    hub.requests.clear()
    again = lab.stage(pin=first.pin)
    assert (again.path, again.reused, again.downloaded_bytes, hub.requests) == (first.path, True, 0, [])


@both_hubs
def test_a_new_version_links_the_files_that_did_not_change(lab, scheme):
    hub = lab.serve(scheme, MODEL)
    old = lab.stage()
    hub.push({**MODEL, "config.json": b"[]"})
    new = lab.stage()
    assert new.downloaded_bytes == 2
    assert (new.path / "model.bin").samefile(old.path / "model.bin")
    assert read_tree(old.path) == MODEL
    assert read_tree(new.path) == hub.files


@both_hubs
def test_a_revision_may_be_a_branch_with_a_slash_in_either_place(lab, scheme):
    hub = lab.serve(scheme, MODEL)
    first = hub.refs["refs/pr/1"] = hub.refs[hub.branch]
    hub.push({"a": b"a"})
    assert lab.pin(revision="refs/pr/1").revision == first
    assert lab.pin(source=f"{lab.source}@refs/pr/1").revision == first
    with pytest.raises(InputError, match="two revisions"):
        lab.pin(source=f"{lab.source}@a", revision="b")


@both_hubs
def test_the_token_goes_to_the_hub_and_nowhere_else(lab, scheme):
    hub = lab.serve(scheme, MODEL)
    hub.token, variable = "sesame-123", {"hf": "HF_TOKEN", "modelscope": "MODELSCOPE_API_TOKEN"}[scheme]
    with pytest.raises(WorkError, match=f"private.*{variable}"):
        lab.stage()
    lab.set(**{variable: "sesame-123\n"})
    assert read_tree(lab.stage().path) == MODEL
    elsewhere = [request for request in hub.requests if "Signature" in request.query]
    assert elsewhere
    assert not any("sesame" in str(request.headers) for request in elsewhere)
    assert not any(b"sesame" in data or b"signed-" in data for data in read_tree(lab.volume).values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_token_of_hf_auth_login_is_used(lab, encoding):
    lab.serve("hf", MODEL).token = "hf_saved"
    (lab.folder / "token").write_text("hf_saved\r\n", encoding)
    lab.set(HF_HOME=str(lab.folder))
    assert lab.pin().files == 3


@both_hubs
@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"revision": "v9"}, "no revision 'v9'"),
        ({"source": "{scheme}://missing/repo"}, "no such model, or it is private"),
        ({"source": "{scheme}://a/b/c"}, "choose files or folders in it with `include`"),
        ({"include": "*.gguf"}, r"match none of its files: config\.json"),
    ],
)
def test_errors_say_what_to_do(lab, scheme, keys, said):
    lab.serve(scheme, MODEL)
    with pytest.raises((WorkError, InputError), match=said):
        lab.stage(**{key: value.format(scheme=scheme) for key, value in keys.items()})
    assert lab.published() == []


@both_hubs
def test_an_empty_repository_is_an_error(lab, scheme):
    lab.serve(scheme, {})
    with pytest.raises(WorkError, match="holds no files"):
        lab.stage()


def test_a_gated_model_says_how_to_get_in(lab):
    hub = lab.serve("hf", MODEL)
    hub.gated, hub.token = True, "secret"
    with pytest.raises(WorkError, match=r"gated: accept its terms.*HF_TOKEN"):
        lab.stage()


def test_paging_stays_on_the_mirror(lab):
    hub = lab.serve("hf", {f"d/{n}": b"x" for n in range(25)})
    hub.page_size = 10
    assert lab.pin().files == 25


def test_modelscope_s_silent_cut_at_3000_loses_no_file(lab):
    lab.serve("modelscope", {"top": b"x", **{f"a/{n % 2}/{n}": b"x" for n in range(3100)}})
    assert lab.pin().files == 3101


def test_a_folder_that_modelscope_cannot_list_is_an_error(lab):
    lab.serve("modelscope", {f"wide/{n}": b"x" for n in range(3001)})
    with pytest.raises(WorkError, match="cannot list the folder 'wide'"):
        lab.pin()


def test_dataset_pages_shorter_than_asked_for_are_not_the_end(lab):
    lab.serve("modelscope", {f"{n}.txt": b"x" for n in range(250)})
    assert lab.pin("datasets").files == 250


def test_a_dataset_listing_that_stops_early_is_an_error(lab):
    hub = lab.serve("modelscope", {f"{n}.txt": b"x" for n in range(250)})
    nothing = json_reply({"Code": 200, "Data": {"Files": []}})
    hub.fail(lambda request, reply: nothing if request.query["PageNumber"] == "2" else None)
    with pytest.raises(WorkError, match="only 100 of 250"):
        lab.pin("datasets")


def test_modelscope_s_success_false_is_a_failure_and_its_stray_403_is_not(lab):
    hub = lab.serve("modelscope", MODEL)
    hub.fail(Reply(403), times=2)
    assert lab.pin().files == 3
    hub.fail(json_reply({"Code": 500, "Success": False, "Data": {"Files": []}}))
    with pytest.raises(WorkError, match="code 500"):
        lab.pin()


def test_a_head_that_only_deleted_files_is_pinned_by_its_eight_digits(lab):
    hub = lab.serve("modelscope", MODEL)
    commit = hub.push({"config.json": b"{}"})
    assert lab.stage().pin.revision == commit[:8]


def test_a_modelscope_that_lists_only_branches_still_gives_what_was_pinned_or_fails(lab):
    hub = lab.serve("modelscope", MODEL)
    hub.lists_commits = False
    assert read_tree(lab.stage().path) == MODEL
    hub.push({"a": b"1"})
    pin = lab.pin()
    hub.push({"a": b"2"})
    with pytest.raises(WorkError, match="master has moved on"):
        lab.stage(pin=pin)


@both_hubs
@pytest.mark.parametrize("body", [b"<html>Log in to the Wi-Fi</html>", b"null", b"[1]", b'{"Data": 3}'])
def test_an_answer_of_another_shape_is_a_clear_error(lab, scheme, body):
    lab.serve(scheme, MODEL).fail(Reply(200, body))
    with pytest.raises(WorkError, match="check the endpoint"):
        lab.pin()


def test_a_large_file_is_only_ever_asked_for_in_ranges(lab):
    """Hugging Face's CDN answers 400 to a plain GET of a very large file, and serves its ranges."""
    files = {"model.gguf": bytes(9 << 20)}
    hub = lab.serve("hf", files)
    hub.fail(lambda request, reply: None if "Range" in request.headers else Reply(400), "model.gguf")
    assert read_tree(lab.stage().path) == files


def test_a_mirror_that_lists_only_branches_serves_a_pin_until_the_branch_moves(lab):
    hub = lab.serve("hf", MODEL)
    hub.lists_commits = False
    pin, other = lab.pin(), lab.pin(include=["config.json"])
    assert read_tree(lab.stage(pin=pin).path) == MODEL
    hub.push(MODEL | {"more.txt": b"more"})
    with pytest.raises(WorkError, match="HTTP 404"):
        lab.stage(pin=other, include=["config.json"])


@both_hubs
def test_a_mirror_gets_the_token_only_if_it_is_named_for_it(lab, scheme):
    hub = lab.serve(scheme, {"config.json": b"{}"})
    hub.token, variable = "sesame-123", {"hf": "HF_TOKEN", "modelscope": "MODELSCOPE_API_TOKEN"}[scheme]
    lab.set(**dict.fromkeys(hub.environment, "http://mirror.test"), http_proxy=hub.url)
    for hosts in (None, "mirror.test"):  # which means HTTPS
        lab.set(**{variable: hub.token, f"{variable}_HOSTS": hosts})
        with pytest.raises(WorkError, match=f"add http://mirror.test to {variable}_HOSTS"):
            lab.pin()
    assert not any("sesame" in str(request.headers) for request in hub.requests)
    lab.set(**{f"{variable}_HOSTS": "a.test, http://mirror.test"})
    assert lab.pin().files == 1


def test_an_expired_token_keeps_nobody_from_a_public_repository(lab):
    hub = lab.serve("hf", MODEL)
    hub.faults.append(lambda request, _: Reply(401) if "Authorization" in request.headers else None)
    lab.set(HF_TOKEN="hf_expired")
    assert read_tree(lab.stage().path) == MODEL
    assert sum("refused the token" in notice for notice in lab.notices) == 1
    hub.token = "hf_renewed"
    with pytest.raises(WorkError, match=r"private.*has expired.*hf auth login"):
        lab.pin()


def test_modelscope_s_403_within_a_listing_is_waited_out_and_blames_no_token(lab):
    hub, refusals = lab.serve("modelscope", {f"{n}.txt": b"x" for n in range(150)}), [Reply(403)] * 8
    hub.faults.append(lambda it, _: refusals.pop() if refusals and it.query["PageNumber"] == "2" else None)
    assert lab.pin("datasets").files == 150
    refusals += [Reply(403)] * 99
    with pytest.raises(WorkError, match=r"go on with the listing \(HTTP 403\); try again later"):
        lab.pin("datasets")


@pytest.mark.parametrize(
    ("include", "lists_all"),
    [(["en/*.txt", "en/dev/1.txt"], False), (["en/*", "missing/*"], True), ("en", True)],
)
def test_modelscope_lists_only_the_folders_that_include_names(lab, include, lists_all):
    wanted = {"en/0.txt": b"0", "en/dev/1.txt": b"1"}
    hub = lab.serve("modelscope", wanted | {f"zh/{n}.txt": b"x" for n in range(150)})
    assert read_tree(lab.stage("datasets", include=include).path) == wanted
    assert any(it.query.get("PageNumber") == "2" for it in hub.requests) == lists_all
