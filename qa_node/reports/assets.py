"""What is kept of a study's images and headers, so that the report page can be made without them."""

import logging
from typing import NamedTuple

from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import StudyDetails, describe
from qa_node.pipeline.study import AssessedStudy
from qa_node.reports.pictures import picture

log = logging.getLogger(__name__)


class ReportAssets(NamedTuple):
    """`picture` is a JPEG file. A study without images has no `descriptors` and no `picture`."""

    details: StudyDetails
    descriptors: Descriptors | None = None
    picture: bytes | None = None


def report_assets(assessed: AssessedStudy) -> ReportAssets:
    """Returns the assets of a study. If they cannot be made, the verdict still stands, and this logs the error."""
    scoring = assessed.scoring
    try:
        details = describe(assessed)
        if scoring.heat is None:
            return ReportAssets(details)
        return ReportAssets(details, compute_descriptors(scoring.views[0]), picture(scoring.heat))
    except Exception as error:
        log.error("study %s: no pictures or details (%s)", assessed.study.id, type(error).__name__)
        return ReportAssets(StudyDetails.unknown(assessed.assessment, may_quote=True))
