"""What is kept of a study's images and headers, so that the report page can be made without them."""

from typing import NamedTuple

from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import StudyDetails, describe
from qa_node.pipeline.stored_readings import StoredReadings
from qa_node.pipeline.study import AssessedStudy
from qa_node.reports.overlays import overlays_of, pack_overlays
from qa_node.reports.pictures import picture
from qa_node.runtime.failures import log_failure


class ReportAssets(NamedTuple):
    """`picture` is a JPEG file, and `overlays` holds the viewer's maps. A study without images has neither."""

    details: StudyDetails
    descriptors: Descriptors | None = None
    picture: bytes | None = None
    overlays: bytes | None = None
    readings: bytes | None = None  # packed StoredReadings


def report_assets(assessed: AssessedStudy) -> ReportAssets:
    """Returns the assets of a study. After a bug, it logs that and returns details with no fingerprint."""
    scans = assessed.scans
    try:
        details, readings = describe(assessed), StoredReadings.of(assessed).packed()
        if not details.has_picture:
            return ReportAssets(details, readings=readings)
        overlays = overlays_of(scans, assessed.scoring)
        heat_maps = [each for each in overlays if each.code]
        return ReportAssets(
            details, compute_descriptors(scans[0]), picture(scans, heat_maps), pack_overlays(overlays), readings
        )
    except (MemoryError, OSError):  # these may pass, so the caller tries again
        raise
    except Exception as error:
        log_failure(f"study {assessed.study.id} gets no picture and no details", error)
        return ReportAssets(StudyDetails.unknown(assessed.assessment, may_quote=True))
