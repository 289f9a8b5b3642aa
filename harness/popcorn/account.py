"""Which server to talk to, and the user's id there. Both are found as the popcorn CLI does."""

import hashlib
import os
import re
from urllib.parse import urlsplit

import yaml
from pydantic import SecretStr

from harness.core.errors import HarnessError
from harness.core.paths import expand_home

URL_VARIABLE = "POPCORN_API_URL"
DEFAULT_URL = "https://site--bot--dxfjds728w5v.code.run"
ID_FILE = "~/.popcorn.yaml"
REGISTER = "`popcorn register github` (or `discord`), from github.com/gpu-mode/popcorn-cli"


def configured_url() -> str:
    """The address, unvalidated. Use `server_url` to contact, show or store it."""
    return os.environ.get(URL_VARIABLE, DEFAULT_URL).strip().rstrip("/")


def server_url() -> str:
    url = configured_url()
    if not url:
        # As after `POPCORN_API_URL=$TYPO`. Whoever set it did not mean the public server.
        raise HarnessError(
            f"{URL_VARIABLE} is set but empty. Give it a server's address, or unset it to use "
            "the public server."
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    # The address is shown and stored, so it must not hold a password.
    if not usable or re.search(r"[@?#\s]", url):
        raise HarnessError(
            f"{URL_VARIABLE} is not a valid server address. Write it as https://HOST[:PORT], or "
            "unset it."
        )
    return url


def read_id() -> SecretStr:
    """Read the popcorn id. It is a password, so no error message quotes the file."""
    path = expand_home(ID_FILE)
    if not path.is_file():
        raise HarnessError(f"there is no popcorn id, as {ID_FILE} is missing. Run {REGISTER}.")
    try:
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)  # every value stays text
    except (yaml.YAMLError, RecursionError):
        document = None
    value = document.get("cli_id") if isinstance(document, dict) else None
    if not isinstance(value, str) or value == "null" or not re.fullmatch(r"[!-~]+", value.strip()):
        raise HarnessError(
            f"{ID_FILE} holds no popcorn id. It needs the line `cli_id: YOUR-ID`; "
            f"if you have no account yet, run {REGISTER}."
        )
    return SecretStr(value.strip())


def account_hash(identity: SecretStr | None) -> str:
    """A one-way hash of a popcorn id, which tells accounts apart without revealing the id."""
    if identity is None:
        return ""
    return hashlib.sha256(f"account {identity.get_secret_value()}".encode()).hexdigest()[:16]


def current_account_hash() -> str:
    """The hash of the user's popcorn id, or "" if there is no usable id."""
    try:
        return account_hash(read_id())
    except HarnessError:
        return ""
