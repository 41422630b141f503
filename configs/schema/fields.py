"""The kinds of value that the three documents share."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

# A recipe writes `<required: what to give>` where only its user can know the value.
PLACEHOLDER = re.compile(r"<required: ([^>]*)>")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhd])", re.ASCII)
_NOT_A_QUANTITY = "is not a quantity; write it like 500G, 800Gi, 16 or 100m"
# Linux refuses to start a program with a longer argument or variable; `$` may double on the way.
MAX_TEXT_BYTES = 60_000


class Strict(BaseModel):
    """An unknown key is an error, and the text under a field is its description."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


SAME_SERIES = object()
"""Marks a key that cannot change a measurement. Overriding or sweeping any other starts a new series."""


def keeps_series(model: type[BaseModel], key: str) -> bool:
    return key in model.model_fields and SAME_SERIES in model.model_fields[key].metadata


def to_text(value: Any) -> Any:
    """Return a scalar as it was typed. The loader converts only values that round-trip through this."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


def seconds(duration: str) -> float:
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(duration))


def amount(quantity: str) -> Fraction:
    """Return the bytes, or cores, in a Kubernetes quantity."""
    from lightkube.utils.quantity import parse_quantity  # slow to import, and most files have no quantity

    try:
        return Fraction(parse_quantity(quantity) or 0)
    except ValueError:
        raise ValueError(f"{quantity!r} {_NOT_A_QUANTITY}") from None


def scale(quantity: str, share: Fraction) -> str:
    """Return a fraction of a quantity, rounded down, in the same unit or the next smaller one."""
    number = quantity.rstrip("mkKMGTPEi")
    unit = quantity[len(number) :]
    scaled = Fraction(number) * share
    if scaled.denominator == 1:
        return f"{scaled}{unit}"
    smaller = {"Ti": "Gi", "Gi": "Mi", "Mi": "Ki", "T": "G", "G": "M", "M": "k", "": "m"}.get(unit, unit)
    return f"{max(1, int(amount(quantity) * share / amount(f'1{smaller}')))}{smaller}"


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} {advice}")
        return text

    return AfterValidator(check)


def check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no command or variable can carry")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("is not UTF-8; set this terminal's encoding to UTF-8")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES:,} bytes; put it in a file under `code`")
    return text


def check_duration(text: str) -> str:
    if not text or _DURATION_PART.sub("", text) or not seconds(text):
        raise ValueError(f"{text!r} is not a duration above zero; write it like 90s, 30m, 12h or 2d")
    return text


def _check_quantity(text: str) -> str:
    """Accept only the usual spellings and sizes, all of which `amount` can read. Kubernetes has more."""
    if not re.fullmatch(r"\d{1,15}(\.\d+)?([mkMG]|[KMG]i|)|\d{1,9}(\.\d+)?[TP]i?", text, re.ASCII):
        raise ValueError(f"{text!r} {_NOT_A_QUANTITY}")
    return text


def _check_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a whole number, not {to_text(value)}")
    return value


def _refuse_boolean_price(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number such as 2.5, not {to_text(value)}")
    return value


def refuse_credentials(url: str) -> str:
    """Return the URL, or raise ValueError if it holds a password or token.

    The message leaves the address out, since error text ends up in logs.
    """
    user = re.match(r"([a-z0-9+]+)://([^/\s]*)@", url, re.IGNORECASE)
    # A secret key may hold a slash. Digits alone are a port, as in git+https://host:8443/repo@main.
    key_pair = re.match(r"[a-z0-9+]+://[^/@:\[\s]+:(?!\d+/)[^@\s]*@", url, re.IGNORECASE)
    signed = re.search(r"[?&](X-Amz-Signature|x-oss-signature|Signature|\w*token)=", url, re.IGNORECASE)
    if signed or key_pair or (user and (":" in user[2] or "ssh" not in user[1])):
        raise ValueError(
            "this address holds a password or token, which would be stored with every run; remove it, and "
            "supply it as an environment variable or through the cluster's `secrets`"
        )
    return url


def listed(value: Any) -> Any:
    """Let a list of one be written without brackets."""
    return value if isinstance(value, list | dict) or value is None else [value]


Text = Annotated[
    str,
    BeforeValidator(to_text),
    AfterValidator(check_text),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Texts = Annotated[
    list[Text],
    BeforeValidator(listed),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
Positive = Annotated[int, Field(ge=1), BeforeValidator(_refuse_boolean)]
Price = Annotated[float, Field(ge=0, le=1e12), BeforeValidator(_refuse_boolean_price)]
Currency = Annotated[
    str, matching(r"[^\s\d\x00-\x1f\x7f]{1,12}", "is not a currency: give one short word, such as USD or CNY")
]
Duration = Annotated[Text, AfterValidator(check_duration)]
Quantity = Annotated[Text, AfterValidator(_check_quantity)]
Regex = Annotated[Text, AfterValidator(_check_regex)]
Resources = dict[Literal["cpu", "memory", "ephemeral-storage", "shm"], Quantity]

Variable = Annotated[
    str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable name: use letters, digits and _")
]
# 52 is Argo's limit for a CronWorkflow, which adds a time stamp to name each run.
NAME = r"[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?"
Name = Annotated[
    Text,
    matching(
        NAME,
        "is not a name: use at most 52 lower-case letters, digits and hyphens, as in qwen-sft",
    ),
]
ObjectName = Annotated[
    Text,
    matching(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", "is not a Kubernetes name: use a-z, 0-9, - and ."),
]
_LABEL = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
MetadataKey = Annotated[
    str, matching(rf"([-.a-z0-9]+/)?{_LABEL}", "is not a Kubernetes label or annotation key")
]
Labels = dict[
    MetadataKey,
    Annotated[
        Text, matching(f"({_LABEL})?", "is not a label value: use at most 63 letters, digits, -, _ and .")
    ],
]
Annotations = dict[MetadataKey, Text]
Environment = dict[Variable, Text]
StorageUrl = Annotated[
    str,
    AfterValidator(refuse_credentials),
    matching(r"(oss|s3)://[^/@:\s]+(/.*)?", "is not an oss://BUCKET/PREFIX or s3://BUCKET/PREFIX address"),
]
