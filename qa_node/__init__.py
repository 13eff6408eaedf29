"""Technical quality assurance for breast DCE-MRI. docs/python.md describes what can be imported from here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qa_node.api import Results, calibrate, check, check_arrays, convert, export, filter_dataset, fit, report
    from qa_node.errors import ProcessingError, UsageError
    from qa_node.results import Assessment
    from qa_node.workflows.pull import pull

__version__ = "0.2.0"
__all__ = [
    "Assessment",
    "ProcessingError",
    "Results",
    "UsageError",
    "calibrate",
    "check",
    "check_arrays",
    "convert",
    "export",
    "filter_dataset",
    "fit",
    "pull",
    "report",
]


def __getattr__(name: str) -> object:
    """Imports the API on first use, so that commands start quickly. Only `pull` needs the DICOM network library."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("qa_node.workflows.pull" if name == "pull" else "qa_node.api"), name)
