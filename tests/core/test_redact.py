import base64
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainlane.core.records.results import JobPage, JobResult, PageTable
from trainlane.core.redact import (
    mask,
    mask_record,
    mask_setting,
    mask_stream,
    mask_table,
    secret_value,
    secret_values,
    stream_holds_any,
)


def test_a_steps_prefixed_variable_comes_before_the_plain_one(monkeypatch):
    monkeypatch.setenv("TRAINLANE_SECRET_ONE", "prefixed")
    monkeypatch.setenv("ONE", "plain")
    monkeypatch.setenv("TWO", "second")
    assert [*map(secret_value, ["ONE", "TWO", "NOT_SET_ANYWHERE"])] == ["prefixed", "second", None]
    assert secret_values(["ONE", "TWO", "NOT_SET_ANYWHERE"])[:2] == ["prefixed", "second"]


def test_common_spellings_are_masked_too():
    text = 'a/b"c+d a%2Fb%22c%2Bd a/b\\"c+d YS9iImMrZA== 密钥很长'
    assert mask(text, ['a/b"c+d\n', "密钥很长"]) == "*** *** *** *** ***"


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("middle", ["$`!", "'", "''\"", "\\", " é$'\\", "\t'", "=~#{a,b}*&^%"])
def test_a_secret_is_masked_however_a_shell_or_python_quotes_it(middle, locale):
    secret = f"Left{middle}Right"
    python = (
        "import json, os, shlex; k = os.environ['K']; "
        "print([k, k.encode(), k + chr(34)], json.dumps([k, repr(k)]), json.dumps(k, ensure_ascii=False), "
        "shlex.quote(k))"
    )
    script = 'export -p; sh -c "export -p"; set; printf "%q\\n" "$K"; "$0" -c "$1"; set -x; : "$K"'
    printed = subprocess.check_output(
        ["bash", "-c", script, sys.executable, python],
        env={"K": secret, "LC_ALL": locale, "PATH": "/usr/bin:/bin"},
        stderr=subprocess.STDOUT,
    )

    assert printed.count(b"Left") == 12
    assert re.findall(rb"Left.*|.*Right", mask(printed, [secret])) == []


def test_each_line_of_a_key_file_is_masked_but_not_a_value_as_short_as_a_number():
    assert mask(b"1: first-line\r\n2: second-line", ["first-line\nsecond-line", "1"]) == b"1: ***\r\n2: ***"


@given(
    st.lists(st.text("ab\n", max_size=9).map(str.encode), max_size=12),
    st.lists(st.text("ab", min_size=4, max_size=7), max_size=3),
)
def test_a_stream_is_masked_alike_wherever_it_is_cut(chunks, secrets):
    masked = b"".join(mask_stream(chunks, secrets))
    assert masked == mask(b"".join(chunks), secrets)
    assert not any(secret.encode() in masked for secret in secrets)
    assert stream_holds_any(chunks, secrets) == (masked != b"".join(chunks))


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/dummy/Secret+1", "***"),
        ("OSS_ACCESS_KEY_ID", "dummy-key-id", "***"),
        ("ARGO_TOKEN", "Bearer dummy-token", "***"),
        ("TRAINLANE_NOTIFY_TEAM_URL", "http://127.0.0.1/hook/dummy", "***"),
        ("A_PROXY_ADDRESS", "http://me:dummy-password@127.0.0.1:9", "http://me:***@127.0.0.1:9"),
        ("AWS_ACCESS_KEY_ID", "test", "test"),
        ("HF_TOKEN_PATH", "/somewhere/token", "/somewhere/token"),
        ("PAD_TOKEN", "<|endoftext|>", "<|endoftext|>"),
    ],
)
def test_a_credential_that_no_job_asked_for_is_masked_too(monkeypatch, name, value, shown):
    monkeypatch.setenv(name, value)
    assert mask(value, secret_values()) == shown


SECRETS = st.text(
    st.characters(min_codepoint=33, max_codepoint=0x24F, categories="LNPS"), min_size=8, max_size=200
)
seeded = settings(derandomize=True, max_examples=60, deadline=None)


def survivors(masked, encoded, first, end):
    """Return the stretches of more than three characters of `encoded[first:end]` that masking left."""
    kept = masked.replace(b"\r", b"").replace(b"\n", b"").split(b"***")
    return [
        part
        for part in (kept[0][first:], *kept[1:-1], kept[-1][: -(len(encoded) - end) or None])
        if len(part) > 3
    ]


@seeded
@given(
    SECRETS, st.binary(max_size=90), st.binary(max_size=90), st.sampled_from([64, 76, 9999]), st.booleans()
)
def test_base64_is_masked_at_any_offset_and_over_line_breaks(secret, before, after, width, url_safe):
    raw = secret.encode()
    encoded = (base64.urlsafe_b64encode if url_safe else base64.b64encode)(before + raw + after)
    lines = [encoded[at : at + width] + b"\n" for at in range(0, len(encoded), width)]
    first, end = -(-len(before) * 4 // 3), (len(before) + len(raw)) * 4 // 3

    masked = mask(b"".join(lines), [secret])

    assert survivors(masked, encoded, first, end) == []
    assert masked == b"".join(mask(line, [secret]) for line in lines)
    assert masked == b"".join(mask_stream(re.findall(rb"(?s).{1,29}", b"".join(lines)), [secret]))


def test_a_colour_code_inside_a_secret_does_not_save_it():
    assert (
        mask("key=\x1b[01;31m\x1b[Kdummy\x1b[m\x1b[K-value!", ["dummy-value"]) == "key=\x1b[01;31m\x1b[K***!"
    )


@seeded
@given(st.lists(st.floats() | st.integers(), min_size=1, max_size=6), st.data())
def test_no_number_of_a_table_is_altered(values, data):
    cells = [str(value) for value in values]
    row = ",".join(cells) + "\n"
    start = data.draw(st.integers(0, len(row) - 2))
    secrets = [row[start : start + data.draw(st.integers(4, 9))].strip(), "step"]
    assert [*mask_table([b"step,loss\n", row.encode()], secrets)] == [b"step,loss\n", row.encode()]

    page = JobPage(tables=[PageTable(header=["a"], rows=[cells])])
    result = JobResult(
        status="failed", accelerator="cpu", nodes=1, devices=0, metrics={"step_time_s": 2.625432}, page=page
    )
    assert mask_record(result, [*secrets, "5432"]) == result


def test_a_tables_headings_and_text_are_masked():
    table = [b'step,5432,"k_a,""b"\n', b'5432,2.625432,"port 5432, at"\r\n']
    assert (
        b"".join(mask_table(table, ["5432", 'a,"b'])) == b'step,***,"k_***"\n5432,2.625432,"port ***, at"\r\n'
    )


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("WANDB_KEY", "abc", "***"),
        ("DB_PASSWORD", "1234", "***"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.com/a/b", "***"),
        ("MAX_TOKENS", "4096", "4096"),
        ("TOKENIZER", "gpt2", "gpt2"),
        ("EOS_TOKEN", "<|im_end|>", "<|im_end|>"),
        ("", "HF_TOKEN=abc train --hf-token 'a b' --lr 1", "HF_TOKEN=*** train --hf-token *** --lr 1"),
        (
            "",
            "train --token=$HF_TOKEN --use-auth-token --key \\\n  k1",
            "train --token=$HF_TOKEN --use-auth-token --key \\\n  ***",
        ),
        (
            "",
            f"login hf_{'a1' * 17} && git clone https://u:pw@h/r",
            "login *** && git clone https://u:***@h/r",
        ),
        ("", f"wandb login --relogin {'0f' * 20}; train", "wandb login --relogin ***; train"),
        ("", f"swanlab login -k '{'aB3' * 7}'", "swanlab login -k '***'"),
        ("", "wandb login $KEY && train a_configuration_with_a_long_name", None),
        ("PIP_INDEX_URL", f"https://{'t0' * 12}@mirror/simple", "https://***@mirror/simple"),
        ("", "git clone ssh://git@host/repository", None),
        (
            "",
            "curl 'https://b/k?Expires=9&Signature=a%2B&x=1'",
            "curl 'https://b/k?Expires=9&Signature=***&x=1'",
        ),
        ("DATA", "https://b/k?X-Amz-Signature=0f0f&sig=a", "https://b/k?X-Amz-Signature=***&sig=***"),
        ("HEADERS", "Authorization: Bearer abc", "Authorization: *** ***"),
        ("CONFIG", '{"api_key": "abc", "lr": 1}', '{"api_key": ***, "lr": 1}'),
    ],
)
def test_a_setting_shows_no_credential_and_keeps_the_rest(name, value, shown):
    assert mask_setting(name, value) == (shown or value)
