"""The secret that keys the patient hashes of rosters. It is never stored in a model file."""

import hmac
import os
import secrets
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from histofeat.exceptions import HistofeatWarning

KEY_FILE_VARIABLE = "HISTOFEAT_ROSTER_KEY_FILE"
_MIN_SECRET_LENGTH = 32


@dataclass(frozen=True)
class RosterKey:
    """A secret, and the file that holds it. A temporary key has no `path`."""

    secret: bytes = field(repr=False)
    path: Path | None

    @property
    def id(self) -> str:
        """A public identifier, from which the secret cannot be derived."""
        return self.sign("histofeat roster key id")[:16]

    def sign(self, text: str) -> str:
        """Return the first 96 bits of the HMAC-SHA-256 of `text`, in hexadecimal."""
        return hmac.digest(self.secret, text.encode(), "sha256")[:12].hex()


def _generate_secret() -> bytes:
    return secrets.token_hex(32).encode()


_TEMPORARY_KEY = RosterKey(_generate_secret(), None)


def get_key_path() -> Path:
    """Return the path of the key file, which may not exist yet."""
    if configured_path := os.environ.get(KEY_FILE_VARIABLE):
        return Path(os.path.expanduser(configured_path)).absolute()
    return platformdirs.user_config_path("histofeat", appauthor=False) / "roster.key"


def find_key(key_id: str | None) -> RosterKey | None:
    """Return the key with `key_id`, if it is available. No file is created."""
    if key_id == _TEMPORARY_KEY.id:
        return _TEMPORARY_KEY
    with suppress(OSError):
        if (key := _read_key(get_key_path())).id == key_id:
            return key
    return None


def load_or_create_key() -> RosterKey:
    """Return the user's key. If its file is unusable, warn and return this process's own key."""
    path = get_key_path()
    try:
        if not path.exists():
            _create_key_file(path)
        return _read_key(path)
    except OSError as error:
        warnings.warn(
            f"Cannot use the roster key file {path} ({error.strerror or error}), so a temporary "
            "key is used. In other processes, validate will recognize this model's training "
            f"images, but not its patient ids. Set {KEY_FILE_VARIABLE} to a writable path.",
            HistofeatWarning,
            stacklevel=4,
        )
        return _TEMPORARY_KEY


def _read_key(path: Path) -> RosterKey:
    secret = path.read_bytes().strip()
    if len(secret) < _MIN_SECRET_LENGTH:
        raise OSError(f"it holds fewer than {_MIN_SECRET_LENGTH} bytes")
    return RosterKey(secret, path)


def _create_key_file(path: Path) -> None:
    """Create `path` with mode 600, unless another process creates it first."""
    if not path.is_absolute():  # "~" was not expanded
        raise OSError("the user has no home directory")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file,
        suppress(FileExistsError),
    ):
        file.write(_generate_secret() + b"\n")
        os.fsync(file.fileno())
        # A link publishes the complete file at once and, unlike a rename, never replaces a key.
        os.link(file.name, path)
