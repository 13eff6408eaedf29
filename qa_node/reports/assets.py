"""What is kept of a study's images and headers, so that the report page can be made without them."""

from types import SimpleNamespace
from typing import Any, NamedTuple

from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from qa_node.pipeline.details import StudyDetails, describe
from qa_node.pipeline.study import AssessedStudy
from qa_node.reports.overlays import overlays_of, pack_overlays
from qa_node.reports.pictures import picture
from qa_node.runtime.failures import log_failure


class ReportAssets(NamedTuple):
    """`picture` is a JPEG file, and `overlays` holds the viewer's maps. A study without images has only `details`."""

    details: StudyDetails
    descriptors: Descriptors | None = None
    picture: bytes | None = None
    overlays: bytes | None = None


def report_assets(assessed: AssessedStudy) -> ReportAssets:
    """Returns the assets of a study. After a bug, it logs that and returns details with no fingerprint."""
    scans = assessed.scans
    try:
        details = describe(assessed)
        if not details.has_picture:
            return ReportAssets(details)
        overlays = overlays_of(scans, _maps(assessed))
        found = {(finding.code, finding.side) for finding in assessed.assessment.findings}
        heat_maps = [each for each in overlays if (each.code, each.side) in found]  # not those of minor faults
        return ReportAssets(details, compute_descriptors(scans[0]), picture(scans, heat_maps), pack_overlays(overlays))
    except (MemoryError, OSError):  # these may pass, so the caller tries again
        raise
    except Exception as error:
        log_failure(f"study {assessed.study.id} gets no picture and no details", error)
        return ReportAssets(StudyDetails.unknown(assessed.assessment, may_quote=True))


def _maps(assessed: AssessedStudy) -> Any:
    """The checks give one heat map, which is that of the first finding, and no tissue map."""
    heat, findings = assessed.scoring.heat, assessed.assessment.findings
    assert heat
    maps = [SimpleNamespace(scan=heat.scan, where=heat.where, code=each.code, side=each.side) for each in findings[:1]]
    return SimpleNamespace(tissue_maps=[], heat_maps=maps)
