"""What is kept of a check when the study's images have gone from memory."""

from typing import NamedTuple

import numpy as np

from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import StudyDetails, describe
from qa_node.pipeline.overlays import overlays_of, pack_overlays
from qa_node.pipeline.pictures import picture
from qa_node.pipeline.stored_readings import StoredReadings
from qa_node.pipeline.study import StudyCheck
from qa_node.results import Assessment
from qa_node.runtime.failures import log_failure


class CheckResult(NamedTuple):
    """It is small enough to go from one process to another, and to be stored. What a study lacks is None."""

    assessment: Assessment
    details: StudyDetails
    descriptors: Descriptors | None = None
    picture: bytes | None = None  # a JPEG file
    overlays: bytes | None = None  # the viewer's tissue maps and heat maps
    readings: bytes | None = None  # packed StoredReadings
    features: np.ndarray | None = None  # packed, if `--learn` needs them
    report: bytes | None = None  # the Structured Report of `check`, as a DICOM file


def result_of(check: StudyCheck) -> CheckResult:
    """Returns the result of an assessed study. After a bug, it logs that and returns details with no fingerprint."""
    scans = check.scans
    try:
        result = CheckResult(check.assessment, describe(check), readings=StoredReadings.of(check).packed())
        if not result.details.has_picture:
            return result
        overlays = overlays_of(scans, check.scoring)
        return result._replace(
            descriptors=compute_descriptors(scans[0]),
            picture=picture(scans, [each for each in overlays if each.code]),
            overlays=pack_overlays(overlays),
        )
    except (MemoryError, OSError):  # these may pass, so the caller tries again
        raise
    except Exception as error:
        log_failure(f"study {check.study.id} gets no picture and no details", error)
        return CheckResult(check.assessment, StudyDetails.unknown(check.assessment, may_quote=True))
