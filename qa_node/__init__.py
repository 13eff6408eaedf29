"""Technical quality assurance for breast DCE-MRI."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qa_node.api import Assessment, Results, UsageError, check, check_arrays, filter_dataset

__version__ = "0.1.0"
__all__ = ["Assessment", "Results", "UsageError", "check", "check_arrays", "filter_dataset"]


def __getattr__(name: str) -> object:
    """The API is imported on first use, so that commands start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("qa_node.api"), name)
