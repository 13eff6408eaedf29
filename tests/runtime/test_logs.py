"""No library may quote a header in the log."""

import subprocess
import sys

WORKER = """
import logging
from qa_node.runtime.logs import set_up_logging

set_up_logging(logging.INFO)
logging.basicConfig()  # as Prefect does
import pydicom  # which sets the level of its own logger

pydicom.Dataset().PatientBirthDate = "1961.02.03"
logging.getLogger("qa_node").info("done")
"""


def test_a_library_that_is_imported_later_quotes_no_invalid_value():
    log = subprocess.run([sys.executable, "-c", WORKER], capture_output=True, text=True, check=True).stderr
    assert "done" in log and "1961" not in log
