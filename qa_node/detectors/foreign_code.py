"""Code of the user's own packages, which a recipe names as "package.module:name"."""

import hashlib
import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from qa_node.detectors.base import DetectorContext
from qa_node.errors import UsageError


def is_code_name(value: object) -> bool:
    """Whether a value of a recipe names code. A Hugging Face id or a path such as C:\\models does not."""
    return isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value) is not None


def import_code(name: str, context: DetectorContext) -> Any:
    """Imports the class or function `name`. A bundle may come from anyone, so its code needs the user's consent."""
    if context.bundle and name not in context.allowed_code:
        raise UsageError(
            f"the model {context.bundle} runs code that is not part of qa-node; "
            f"if you trust that code, add --allow-code {name}"
        )
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import {name} ({error}); install its package beside qa-node") from None


def source_digest(name: str) -> str | None:
    """Returns a hash of the Python files of the package that holds `name`, and runs none of them.

    It is None if there are no such files, as for a class in a notebook.
    """
    try:
        spec = find_spec(re.split("[.:]", name)[0])
    except ValueError:  # `__main__` has no spec
        return None
    if spec is None:
        return None
    files = [file for folder in spec.submodule_search_locations or () for file in sorted(Path(folder).rglob("*.py"))]
    sources = [file.read_bytes() for file in files or [Path(spec.origin or "")] if file.is_file()]
    return hashlib.sha256(b"".join(sources)).hexdigest() if sources else None
