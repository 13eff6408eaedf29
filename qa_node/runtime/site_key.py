"""The secret key behind the ids of studies. Without it, nobody can test whether an id belongs to a guessed patient."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.runtime.files import replace_file

VARIABLE = "QA_NODE_ID_KEY"
MIN_LENGTH = 16  # characters; a shorter key could be guessed


def site_key() -> str:
    """Returns the key in the environment or, if none is set, the user's own. That one is made on first use."""
    return os.environ.get(VARIABLE) or key_in(key_file())


def key_file() -> Path:
    """Returns where the user's own key is kept: in the folder that the operating system has for settings."""
    import platformdirs

    return platformdirs.user_config_path("qa-node", appauthor=False) / "id-key"


@cache
def key_in(path: Path) -> str:
    """Returns the key in the file `path`. If there is no such file, it is made, and only its owner can read it."""
    try:
        if not path.exists():
            _make_key(path)
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot keep the key for ids in {path} ({error.strerror}); set {VARIABLE} instead") from None
    if len(key) < MIN_LENGTH:
        raise UsageError(f"the key in {path} has under {MIN_LENGTH} characters; restore it, or delete it for a new one")
    return key


def _make_key(path: Path) -> None:
    from filelock import FileLock

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # two commands that start together must get the same key
        if not path.exists():
            replace_file(path, secrets.token_hex(32) + "\n", durable=True, private=True)


@contextmanager
def using_key(key: str | None) -> Iterator[None]:
    """Makes `key` the site's key inside the block, also for the processes started there. None changes nothing."""
    earlier = os.environ.get(VARIABLE)
    if key:
        os.environ[VARIABLE] = key
    try:
        yield
    finally:
        if earlier is None:
            os.environ.pop(VARIABLE, None)
        else:
            os.environ[VARIABLE] = earlier
