"""The endpoint and keys that people already keep in `~/.ossutilconfig`, for ossutil 1 or 2."""

import configparser
import os
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.text import decode_file


def ossutil_settings(bucket: str) -> dict[str, str]:
    """Return the settings for one bucket.

    Names lose their case, `-` and `_`: endpoint, region, accesskeyid, accesskeysecret, ststoken.
    """
    parser = _read(Path(os.environ.get("OSSUTIL_CONFIG_FILE") or Path.home() / ".ossutilconfig"))
    profile = os.environ.get("OSSUTIL_PROFILE")
    settings: dict[str, str] = {}
    for section in (f"profile {profile}", profile) if profile else ("Credentials", "default"):
        if parser.has_section(section):
            items = parser.items(section)
            settings |= {key.replace("-", "").replace("_", ""): value for key, value in items if value}
    if endpoint := parser.get("Bucket-Endpoint", bucket, fallback=None):
        settings["endpoint"] = endpoint
    return settings


def _read(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(decode_file(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    except (OSError, configparser.Error) as error:  # its text would quote a line, and so perhaps a key
        raise InputError(f"{path} cannot be read as an INI file ({type(error).__name__})") from None
    return parser
