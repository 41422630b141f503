"""Recognizes credentials by their name or their form, and remembers those that were read from files."""

import re

MIN_LENGTH = 8  # a shorter value, such as a test server's key `test`, is also an ordinary word
_LAST_WORD = r"(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:API|ACCESS|SECRET|PRIVATE|SIGNING)_?KEY(?:_ID)?)"
CREDENTIAL_NAME = re.compile(rf"(?:^|_){_LAST_WORD}$", re.IGNORECASE)
_SECRET_NAME = re.compile(
    rf"(?i)(?:{_LAST_WORD}|(?:^|[_.-])(?:KEY|PASS|PWD|AUTH|SK|DSN|SIG|SIGNATURE)|PASSPHRASE"
    r"|CREDENTIALS?|COOKIE|BEARER|AUTHORIZATION|WEBHOOK(?:_URL)?)(?:[_-]?\d+)?$|SECRET|PASSWORD"
)
_TOKENS = (
    r"hf_[A-Za-z0-9]{30,}"  # Hugging Face
    r"|ms-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # ModelScope
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|LTAI[A-Za-z0-9]{12,}"  # the key ids of AWS and Alibaba Cloud
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?:[a-z0-9]+-){0,2}[A-Za-z0-9]{20,}|sk-(?:proj|ant|svcacct)-[\w-]{40,}"
    r"|xox[abps]-[\w-]{20,}|wandb_v1_\w{20,}"
    r"|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\."  # a JSON Web Token
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)*[\w+/-]{4}"
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{_TOKENS})")
_KNOWN_FORM = re.compile(rf"{_TOKEN.pattern}|{_PRIVATE_KEY}")
_PLACEHOLDER = re.compile(r"(?i:example|123456|abcdef|your.?(?:api|access|token|key))|(.)\1{5}")
# With no prefix, as the keys of W&B, AWS and OSS are. Only its variable's name tells it from a digest.
_BARE_KEY = re.compile(r"(?=.*[\dA-Z])[A-Za-z0-9+/]{30,}={0,2}")
# A number, a path, a variable, or a tokenizer's special token such as <|im_end|> or [PAD].
_ORDINARY_VALUE = re.compile(r"[\d.]+|(?:/|\./|~/)[a-z0-9_.-]+/[\w./-]*|\$\{?\w+\}?|<.*>|\[.*\]")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# A token with no name: a URL's whole login, and the argument of `wandb login` or its like.
_URL_TOKEN = re.compile(r"://([\w.~%+=-]{16,}):?@")
_LOGIN_TOKEN = re.compile(
    r"""\blogin(?:[ \t]+[^\s;&|]{1,200}){0,4}?[ \t]+["']?(\w[\w-]{19,})(?![^\s"';&|)])"""
)
MAY_ASSIGN_ONE = rf"(?i:{_LAST_WORD})=|(?-u:{_TOKENS}|{_PRIVATE_KEY})|{_URL_PASSWORD.pattern}"
"""Is found in every NAME=VALUE of which `credential_in` gives one. In the syntax of `quick_search`."""

_remembered: set[str] = set()


def holds_token(name: str, value: str) -> bool:
    """Return whether a value holds what can only be a credential: a known service's token, or a key."""
    is_key = (
        CREDENTIAL_NAME.search(name) and not _ORDINARY_VALUE.fullmatch(value) and _BARE_KEY.fullmatch(value)
    )
    return bool(is_key or _KNOWN_FORM.search(value))


def shows_token(text: str) -> bool:
    """Return whether a text has a known service's token, other than a placeholder as manuals print them."""
    return any(not _PLACEHOLDER.search(found[0]) for found in _TOKEN.finditer(text))


def credential_in(name: str, value: str) -> str | None:
    """Return the part of a variable's value that is probably a credential, if there is one."""
    value = value.strip()
    named = CREDENTIAL_NAME.search(name) and not _ORDINARY_VALUE.fullmatch(value)
    if (named and len(value) >= MIN_LENGTH) or holds_token(name, value):
        return value
    login = _URL_PASSWORD.search(value)
    return login[1] if login and len(login[1]) >= MIN_LENGTH and not login[1].startswith("$") else None


def may_be_secret(name: str, value: str) -> bool:
    """Return whether a value is better not shown. This errs the other way than `credential_in`."""
    is_number = value.replace(".", "").isdigit() and len(value) < MIN_LENGTH and "PASS" not in name.upper()
    is_ordinary = is_number or (_ORDINARY_VALUE.fullmatch(value) and not value[0].isdigit())
    return bool(value and _SECRET_NAME.search(name) and not is_ordinary) or "PRIVATE KEY-----" in value


def credential_spans(text: str) -> list[tuple[int, int]]:
    """Return where a text has tokens of known services, and what else logs in."""
    logins = (found for form in (_URL_PASSWORD, _URL_TOKEN, _LOGIN_TOKEN) for found in form.finditer(text))
    spans = [found.span(1) for found in logins if not found[1].startswith("$")]
    return [*(found.span() for found in re.finditer(rf"{_TOKEN.pattern}[\w-]*", text)), *spans]


def remember(*values: str) -> None:
    """Note credentials that this process has loaded, so that they are masked."""
    _remembered.update(value for value in values if len(value) >= MIN_LENGTH)


def remembered() -> list[str]:
    return sorted(_remembered)
