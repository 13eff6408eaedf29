"""Technical quality assurance for breast DCE-MRI. docs/python.md describes what can be imported from here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qa_node.api import (
        Results,
        calibrate,
        check,
        check_arrays,
        convert,
        export,
        filter_dataset,
        fit,
        report,
        run_benchmark,
        study_arrays,
        summary,
        validate,
    )
    from qa_node.detectors.base import Detector, Score
    from qa_node.errors import ProcessingError, UsageError
    from qa_node.results import Assessment
    from qa_node.workflows.pull import pull

__version__ = "0.3.0"
__all__ = [
    "Assessment",
    "Detector",
    "ProcessingError",
    "Results",
    "Score",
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
    "run_benchmark",
    "study_arrays",
    "summary",
    "validate",
]


# The other names are in qa_node.api.
_MODULES = {
    "Detector": "qa_node.detectors.base",
    "Score": "qa_node.detectors.base",
    "pull": "qa_node.workflows.pull",
}


def __getattr__(name: str) -> object:
    """Imports the API on first use, so that commands start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(_MODULES.get(name, "qa_node.api")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
