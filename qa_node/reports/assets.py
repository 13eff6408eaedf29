"""What is kept of a study's images and headers, so that the report page can be made without them."""

from typing import NamedTuple

from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import StudyDetails, describe
from qa_node.pipeline.study import AssessedStudy
from qa_node.reports.pictures import picture
from qa_node.runtime.failures import log_failure


class ReportAssets(NamedTuple):
    """`picture` is a JPEG file. A study without images has no `descriptors` and no `picture`."""

    details: StudyDetails
    descriptors: Descriptors | None = None
    picture: bytes | None = None


def report_assets(assessed: AssessedStudy) -> ReportAssets:
    """Returns the assets of a study. After a bug, it logs that and returns details with no fingerprint."""
    scoring = assessed.scoring
    try:
        details = describe(assessed)
        if scoring.heat is None:
            return ReportAssets(details)
        return ReportAssets(details, compute_descriptors(assessed.scans[0]), picture(scoring.heat))
    except (MemoryError, OSError):  # these may pass, so the caller tries again
        raise
    except Exception as error:
        log_failure(f"study {assessed.study.id} gets no picture and no details", error)
        return ReportAssets(StudyDetails.unknown(assessed.assessment, may_quote=True))
