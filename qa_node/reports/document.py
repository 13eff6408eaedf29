"""A Comprehensive SR document without its content: whose it is, and what it cites.

highdicom's constructor for this first loads the tables of the whole standard, which takes as long as the checks.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ComprehensiveSRStorage, ExplicitVRLittleEndian, generate_uid

from qa_node import __version__
from qa_node.imaging.headers import Instance
from qa_node.reports.subject import subject
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID


def new_document(evidence: Sequence[Instance], previous: Dataset | None) -> Dataset:
    document, now = subject(evidence[0]), datetime.now()
    document.file_meta = FileMetaDataset()
    document.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    document.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
    document.file_meta.ImplementationVersionName = f"QA_NODE_{__version__}"
    document.SpecificCharacterSet = "ISO_IR 192"
    document.SOPClassUID, document.Modality = ComprehensiveSRStorage, "SR"
    document.SeriesInstanceUID, document.SOPInstanceUID = generate_uid(prefix=None), generate_uid(prefix=None)
    document.InstanceNumber = 1 if previous is None else previous.InstanceNumber + 1
    document.Manufacturer, document.SoftwareVersions = "qa-node", __version__
    document.SeriesDate = document.ContentDate = now.strftime("%Y%m%d")
    document.SeriesTime = document.ContentTime = now.strftime("%H%M%S")
    document.CompletionFlag, document.VerificationFlag, document.PreliminaryFlag = (
        "COMPLETE",
        "UNVERIFIED",
        "PRELIMINARY",
    )
    document.ReferencedPerformedProcedureStepSequence, document.PerformedProcedureCodeSequence = [], []
    cited = ((instance.series.uid, instance.sop_class, instance.sop_uid) for instance in evidence)
    document.CurrentRequestedProcedureEvidenceSequence = [_citing(document.StudyInstanceUID, cited)]
    if previous is not None:
        earlier = previous.SeriesInstanceUID, previous.SOPClassUID, previous.SOPInstanceUID
        document.PredecessorDocumentsSequence = [_citing(previous.StudyInstanceUID, [earlier])]
    return document


def _citing(study_uid: str, objects: Iterable[tuple[str, str, str]]) -> Dataset:
    """`objects` holds the series, class and instance UID of each."""
    by_series: defaultdict[str, list[Dataset]] = defaultdict(list)
    for series_uid, sop_class, sop_uid in dict.fromkeys(objects):
        by_series[series_uid].append(_item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid))
    series = [_item(SeriesInstanceUID=uid, ReferencedSOPSequence=items) for uid, items in by_series.items()]
    return _item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series)


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
