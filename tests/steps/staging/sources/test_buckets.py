import base64
import hashlib
import time
from datetime import timedelta

import anycrc
import pytest

from tests.support.loopback import Reply, garble
from tests.support.object_storage import KEY_ID, SECRET, StsServer, refusal
from tests.support.staging import MIB, checks_of, noise, read_tree
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Bucket
from trainlane.core.checksums import HASHERS
from trainlane.core.s3 import credentials
from trainlane.core.s3.address import locate
from trainlane.core.storage.open import open_store
from trainlane.steps.entrypoint.context import variable
from trainlane.steps.staging.sources.bucket import strongest_checksum

DATA = {"data/a.txt": b"a", "data/deep/b.bin": noise(MIB + 1), "data-old/c.txt": b"c"}
WANTED = {"a.txt": b"a", "deep/b.bin": DATA["data/deep/b.bin"]}
NO_OSS_KEYS = {"OSS_ACCESS_KEY_ID": None, "OSS_ACCESS_KEY_SECRET": None}


@pytest.mark.parametrize(("scheme", "check"), [("s3", "md5"), ("oss", "crc64")])
@pytest.mark.parametrize("prefix", ["data", "data/"])
def test_a_prefix_is_a_folder_and_not_its_namesakes(lab, scheme, check, prefix):
    lab.serve(scheme, DATA).page_size = 1
    staged = lab.stage(source=f"{scheme}://bucket/{prefix}")
    assert read_tree(staged.path) == WANTED
    assert set(checks_of(staged).values()) == {check}


@pytest.mark.parametrize("fault", [garble, Reply(503)], ids=["garbled", "busy"])
def test_a_small_object_that_lacks_its_listed_md5_is_read_again_with_its_headers(lab, monkeypatch, fault):
    monkeypatch.setattr("trainlane.steps.staging.download.transfer.WORKERS", 1)
    files = {"first": noise(MIB + 1), "small": b"small"}
    s3 = lab.serve("s3", files)
    s3.fail(fault, "small", times=1)
    monkeypatch.setattr("trainlane.steps.staging.download.fetch.IN_MEMORY_BYTES", 2 * MIB)

    assert read_tree(lab.stage().path) == files
    asked = [{name.lower() for name in it.headers} for it in s3.requests if it.file == "small"]
    assert ["if-match" in names for names in asked] == [False, True]


def test_the_guides_link_to_a_prefix_names_its_own_endpoint(lab):
    oss = lab.serve("oss", DATA)
    oss.public = {"list", "read"}
    lab.set(OSS_ENDPOINT="http://oss-cn-beijing.aliyuncs.com", **NO_OSS_KEYS)
    assert read_tree(lab.stage(source=f"http://bucket.{oss.endpoint}/data/").path) == WANTED


@pytest.mark.parametrize(
    ("location", "variables", "known", "expected"),
    [
        ("https://b.oss-cn-wulanchabu.aliyuncs.com/x%20y/", {}, None, "oss-cn-wulanchabu.aliyuncs.com"),
        (
            "oss://b.oss-cn-wulanchabu-internal.aliyuncs.com/x y/",
            {},
            None,
            "oss-cn-wulanchabu-internal.aliyuncs.com",
        ),
        ("oss://b/x y/", {"OSS_REGION": "cn-wulanchabu"}, None, "oss-cn-wulanchabu.aliyuncs.com"),
        (
            "oss://b/x y/",
            {"OSS_ENDPOINT": "b.oss-cn-wulanchabu.aliyuncs.com/"},
            None,
            "oss-cn-wulanchabu.aliyuncs.com",
        ),
        (
            "s3://b/x y/",
            {"AWS_ENDPOINT_URL": "s3.oss-cn-wulanchabu.aliyuncs.com"},
            None,
            "s3.oss-cn-wulanchabu.aliyuncs.com",
        ),
        (
            "oss://b/x y/",
            {"OSS_ENDPOINT": "oss-cn-beijing.aliyuncs.com"},
            {"region": "cn-wulanchabu"},
            "oss-cn-wulanchabu.aliyuncs.com",
        ),
        (
            "https://b.oss-cn-wulanchabu.aliyuncs.com/x%20y/",
            {},
            {"endpoint": "oss-cn-wulanchabu-internal.aliyuncs.com"},
            "oss-cn-wulanchabu-internal.aliyuncs.com",
        ),
    ],
)
def test_each_way_to_name_an_oss_endpoint(lab, location, variables, known, expected):
    lab.set(**variables)
    address = locate(location, {"b": Bucket(**known)} if known else {})
    assert (address.bucket, address.key, address.endpoint) == ("b", "x y/", f"https://{expected}")
    assert (address.region, address.addressing) == ("cn-wulanchabu", "virtual")


@pytest.mark.parametrize("prefix", ["./data", "a/../b"])
def test_a_prefix_with_dots_is_sent_as_written(lab, prefix):
    lab.serve("s3", {f"{prefix}/x": b"1"})
    assert read_tree(lab.stage(source=f"s3://bucket/{prefix}").path) == {"x": b"1"}


def test_amazon_is_virtual_hosted_and_minio_is_not(lab):
    lab.set(AWS_REGION="eu-west-1")
    amazon = locate("s3://b", {})
    assert (amazon.endpoint, amazon.addressing) == ("https://s3.eu-west-1.amazonaws.com", "virtual")
    assert locate("oss://b", {"b": Bucket(endpoint="http://minio.storage:9000")}).addressing == "path"
    with pytest.raises(InputError, match="set OSS_ENDPOINT"):
        locate("oss://b", {})


@pytest.mark.parametrize("names", [credentials.OSS_NAMES, credentials.ALIBABA_NAMES, credentials.AWS_NAMES])
@pytest.mark.parametrize("scheme", ["oss", "s3"])
def test_sts_keys_under_each_family_of_names(lab, scheme, names):
    lab.serve(scheme, DATA).keys = {"STS.1": ("secret", "token")}
    lab.set(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, **NO_OSS_KEYS)
    lab.set(**dict(zip(names, ["STS.1", "secret\n", "token"], strict=True)))
    assert lab.pin().files == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    "text",
    [
        "[Credentials]\nendpoint=elsewhere\naccessKeyID={0}\naccessKeySecret={1}\n[Bucket-Endpoint]\nbucket={2}",
        "[default]\naccess-key-id = {0}\nACCESS_KEY_SECRET = {1}\nendpoint = {2}",
    ],
)
def test_ossutil_s_file_gives_keys_and_endpoint(lab, text, encoding):
    oss = lab.serve("oss", DATA)
    lab.set(OSS_ENDPOINT=None, **NO_OSS_KEYS)
    text = "# 密钥\n" + text.format(KEY_ID, SECRET, f"http://{oss.endpoint}")
    (lab.folder / "home/.ossutilconfig").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert lab.pin().files == 3


def test_a_broken_ossutil_file_is_named_but_not_quoted(lab):
    (lab.folder / "home/.ossutilconfig").write_text("accessKeySecret=sesame")
    with pytest.raises(InputError, match="ossutilconfig") as error:
        locate("oss://bucket", {})
    assert "sesame" not in str(error.value)


def test_an_aws_profile_gives_keys_and_endpoint(lab):
    s3 = lab.serve("s3", DATA)
    config = f"[profile p]\nendpoint_url={s3.url}\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}"
    (lab.folder / "config").write_text(config)
    lab.set(**dict.fromkeys(s3.environment), AWS_CONFIG_FILE=str(lab.folder / "config"), AWS_PROFILE="p")
    assert locate("s3://bucket", {}).endpoint == s3.url
    assert lab.pin().files == 3


def test_an_anonymous_bucket_gets_no_keys(lab):
    oss = lab.serve("oss", DATA)
    oss.public, lab.buckets["bucket"] = {"list", "read"}, Bucket(anonymous=True)
    assert read_tree(lab.stage().path) == DATA
    assert not any("Authorization" in request.headers for request in oss.requests)


@pytest.fixture
def rrsa(lab):
    oss = lab.serve("oss", DATA)
    sts = lab.servers.enter_context(StsServer(oss))
    (lab.folder / "oidc").write_text(sts.oidc_token)
    values = ["acs:ram::1:role/r", "acs:ram::1:oidc-provider/p", str(lab.folder / "oidc")]
    lab.set(**dict(zip(credentials.RRSA_NAMES, values, strict=True)), **NO_OSS_KEYS)
    lab.set(ALIBABA_CLOUD_STS_ENDPOINT=sts.url)
    return oss, sts


def test_rrsa_keys_that_lapse_during_a_download_are_renewed_once(lab, rrsa):
    oss, sts = rrsa
    oss.fail(lambda request, reply: oss.keys.clear(), times=1)
    assert read_tree(lab.stage().path) == DATA
    assert len(sts.requests) == 2


def test_rrsa_keys_are_renewed_before_they_lapse(lab, rrsa):
    _, sts = rrsa
    sts.lifetime = timedelta(minutes=15)
    keyring = credentials.Keyring(locate("oss://bucket", {}))
    first, later = keyring.current(), time.monotonic() + 600
    assert keyring.current() is first
    lab.monkeypatch.setattr(time, "monotonic", lambda: later)
    assert keyring.current().key_id != first.key_id


def test_keys_that_still_work_outlast_an_sts_outage(lab, rrsa):
    _, sts = rrsa
    keyring, later = credentials.Keyring(locate("oss://bucket", {})), time.monotonic() + 2000
    sts.fail(refusal(503, "ServiceUnavailable"))
    lab.monkeypatch.setattr(time, "monotonic", lambda: later)
    assert keyring.current().key_id == "STS.1"


def test_a_refused_role_is_explained_without_its_token(lab, rrsa):
    (lab.folder / "oidc").write_text("sesame")
    with pytest.raises(WorkError, match="trust policy") as error:
        lab.pin()
    assert "sesame" not in str(error.value)


@pytest.mark.parametrize(
    ("scheme", "variables", "said"),
    [
        (
            "oss",
            {"OSS_ENDPOINT": "http://oss-cn-beijing.aliyuncs.com"},
            "its endpoint is oss-cn-wulanchabu.aliyuncs.com",
        ),
        ("s3", {"AWS_REGION": "eu-west-1"}, "not in eu-west-1, but in us-east-1. Set AWS_REGION"),
        ("oss", NO_OSS_KEYS, "no right to list it without keys; set OSS_ACCESS_KEY_ID .* separate right"),
        ("oss", {"OSS_ACCESS_KEY_SECRET": "sesame"}, "keys from OSS_ACCESS_KEY_ID are wrong or have expired"),
        ("oss", {"OSS_SESSION_TOKEN": "sesame"}, "wrong or have expired"),
        ("oss", {"OSS_SESSION_TOKEN": "sesame\nX: y"}, "OSS_SESSION_TOKEN holds a line break"),
        ("s3", {"AWS_SECRET_ACCESS_KEY": None}, "set both or neither"),
    ],
)
def test_refusals_say_what_to_do_and_show_no_secret(lab, scheme, variables, said):
    lab.serve(scheme, DATA)
    lab.set(**variables)
    with pytest.raises((WorkError, InputError), match=said) as error:
        lab.stage()
    assert "sesame" not in str(error.value)


def test_more_refusals(lab):
    oss = lab.serve("oss", DATA)
    with pytest.raises(WorkError, match="no bucket named other"):
        lab.stage(source="oss://other/data")
    with pytest.raises(WorkError, match="holds no files"):
        lab.stage(source="oss://bucket/dta")
    oss.archived = {"data/a.txt"}
    with pytest.raises(WorkError, match=r"data/a\.txt: the object is archived; restore it"):
        lab.stage()
    oss.fail(refusal(400, "PublicEndpointForbidden"))
    with pytest.raises(WorkError, match=r"oss-cn-wulanchabu-internal.*laptop_endpoint"):
        lab.stage()


def test_one_object_needs_no_right_to_list(lab):
    oss = lab.serve("oss", DATA)
    assert read_tree(lab.stage(source="oss://bucket/data/a.txt").path) == {"a.txt": b"a"}
    oss.public = {"read"}
    lab.set(**NO_OSS_KEYS)
    assert read_tree(lab.stage(source="oss://bucket/data-old/c.txt").path) == {"c.txt": b"c"}


def test_folder_markers_are_not_files_and_stored_encodings_stay(lab):
    files = {"empty": b"", "d/a.json.gz": b"\x1f\x8b as stored"}
    oss = lab.serve("oss", {**files, "d/": b"", "d": b"", "bare/": b""})
    oss.headers["d/a.json.gz"] = {"Content-Encoding": "gzip"}
    assert read_tree(lab.stage().path) == files


@pytest.mark.parametrize(
    "headers",
    [
        {"ETag": f'"{"0" * 32}-3"'},
        {"ETag": f'"{"0" * 32}"', "x-amz-server-side-encryption": "aws:kms"},
        {"ETag": f'"{"0" * 32}"', "x-oss-object-type": "Appendable"},
        {"ETag": f'"{"0" * 32}-3"', "x-amz-checksum-sha256": "AAAA=-3"},
    ],
)
def test_what_is_no_digest_of_the_content_is_not_taken_for_one(lab, headers):
    lab.serve("s3", {"a": b"a"}).headers["a"] = headers
    assert checks_of(lab.stage()) == {"a": "size"}


@pytest.mark.parametrize("size", [10, 5 * MIB])
@pytest.mark.parametrize("check", ["sha256", "crc64nvme"])
def test_s3_s_own_checksums_catch_damage_to_a_multipart_object(lab, size, check):
    data = noise(size)
    raw = (
        hashlib.sha256(data).digest()
        if check == "sha256"
        else anycrc.Model("CRC64-NVME").calc(data).to_bytes(8, "big")
    )
    s3 = lab.serve("s3", {"a": data})
    s3.headers["a"] = {"ETag": '"abc-2"', f"x-amz-checksum-{check}": base64.b64encode(raw).decode()}
    s3.fail(garble, "a", times=1)
    staged = lab.stage()
    assert (checks_of(staged), read_tree(staged.path)) == ({"a": check}, {"a": data})


@pytest.mark.parametrize(
    ("check", "value"), [("crc64", 11051210869376104954), ("crc64nvme", 0xAE8B14860A799888)]
)
def test_the_crcs_give_their_published_check_values(check, value):
    hasher = HASHERS[check](9)
    hasher.update(b"1234")
    hasher.update(memoryview(b"56789"))
    assert int(hasher.hexdigest(), 16) == value


def test_a_bucket_that_changed_after_pinning_is_refused(lab):
    s3 = lab.serve("s3", DATA)
    pin = lab.pin()
    s3.files["data/a.txt"] = b"b"
    with pytest.raises(WorkError, match="changed since this run pinned"):
        lab.stage(pin=pin)
    with pytest.raises(WorkError, match=f"not {pin.revision}"):
        lab.pin(revision=pin.revision)
    assert lab.published() == []


@pytest.mark.parametrize(
    ("endpoint", "addressing", "url", "region"),
    [
        ("obs.cn-north-4.myhuaweicloud.com", None, "b.obs.cn-north-4.myhuaweicloud.com/k", "cn-north-4"),
        ("cos.ap-beijing.myqcloud.com", None, "b.cos.ap-beijing.myqcloud.com/k", "ap-beijing"),
        ("b.cos.ap-beijing.myqcloud.com", None, "b.cos.ap-beijing.myqcloud.com/k", "ap-beijing"),
        ("b.cos.ap-beijing.myqcloud.com", "domain", "b.cos.ap-beijing.myqcloud.com/k", "ap-beijing"),
        ("cos-internal.ap-seoul.tencentcos.cn", None, "b.cos-internal.ap-seoul.tencentcos.cn/k", "ap-seoul"),
        ("cn-hangzhou.oss.aliyuncs.com", None, "b.cn-hangzhou.oss.aliyuncs.com/k", "cn-hangzhou"),
        ("s3.example.com", None, "s3.example.com/b/k", "us-east-1"),
        ("s3.example.com", "virtual", "b.s3.example.com/k", "us-east-1"),
        ("oss.example.com", "path", "oss.example.com/b/k", "us-east-1"),
        ("oss.example.com", "domain", "oss.example.com/k", "us-east-1"),
    ],
)
def test_where_a_request_names_the_bucket(lab, endpoint, addressing, url, region):
    address = locate("s3://b", {"b": Bucket(endpoint=endpoint, addressing=addressing)})
    assert (address.origin + address.target("k"), address.region) == (f"https://{url}", region)


@pytest.mark.parametrize("in_pod", [True, False])
def test_pods_use_the_internal_endpoint_and_laptops_the_buckets_domain(lab, in_pod):
    oss, internal = lab.serve("oss", DATA), "oss-cn-wulanchabu-internal.aliyuncs.com"
    lab.buckets["bucket"] = Bucket(
        endpoint=f"http://{internal}", laptop_endpoint=f"http://{oss.domain}", addressing="domain"
    )
    lab.set(**{variable("workflow"): "run" if in_pod else None})
    store = open_store("oss://bucket/bucket", lab.buckets)
    store.put("a b/c", b"stored")
    assert (store.get("a b/c"), oss.files["bucket/a b/c"]) == (b"stored", b"stored")
    assert len(store.children("")) == 1
    assert read_tree(lab.stage(source="oss://bucket/data").path) == WANTED
    assert {it.headers["Host"] for it in oss.requests} == {f"bucket.{internal}" if in_pod else oss.domain}


def test_a_symbolic_link_of_oss_is_staged_and_pinned_as_its_target(lab):
    oss = lab.serve("oss", DATA)
    oss.links = {"data/deep/b.bin"}
    staged = lab.stage()
    assert read_tree(staged.path) == DATA
    oss.files["data/deep/b.bin"] = b"another target"
    assert lab.pin() != staged.pin


def test_a_link_that_the_listing_does_not_mark_is_not_said_to_be_changing(lab):
    oss = lab.serve("oss", DATA)
    oss.links, oss.lists_types = {"data/a.txt"}, False
    with pytest.raises(WorkError, match="is a symbolic link"):
        lab.stage()


@pytest.mark.parametrize(
    ("headers", "is_md5"),
    [
        ({"x-amz-server-side-encryption": "AES256", "server": "AmazonS3"}, True),
        ({"x-amz-server-side-encryption": "AES256", "server": "OBS"}, False),
        ({"x-cos-server-side-encryption": "cos/kms"}, False),
        ({"x-amz-object-type": "Appendable"}, False),
    ],
)
def test_an_etag_is_an_md5_only_where_the_provider_says_so(headers, is_md5):
    assert (strongest_checksum({"etag": "0" * 32, **headers}) is not None) == is_md5
