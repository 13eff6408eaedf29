"""Logging without patient data. Only qa-node's own lines are shown, and they name studies by id."""

import logging
import os
import warnings


def set_up_logging(level: int) -> None:
    """Sends qa-node's log to standard error, and silences the libraries. It applies to the whole process."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("qa_node")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
    # These quote header values and paths when they complain. pydicom resets its level when it is imported.
    for name in ("pydicom", "pynetdicom", "highdicom", "nibabel", "nibabel.global"):
        library = logging.getLogger(name)
        library.handlers, library.propagate = [logging.NullHandler()], False
        library.setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
