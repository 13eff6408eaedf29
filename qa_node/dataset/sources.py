"""What an export takes from a study's source files, apart from its images: where they lie, and its case numbers."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from qa_node.dataset.outcomes import CaseNumbers
from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_refs import DicomStudyRef, StudyRef
from qa_node.pipeline.privacy import identity_of


def files_of(study_ref: StudyRef) -> list[Path]:
    """Returns the files, folders and archives that a study is read from."""
    if isinstance(study_ref, FileStudy):
        return study_ref.files
    if isinstance(study_ref, DicomStudyRef):
        return [*(Path(part.place) for part in study_ref.parts), *study_ref.masks]
    return [Path(study_ref.source)]


def case_numbers(study_ref: StudyRef) -> CaseNumbers | None:
    """Reads a study's numbers from its first readable header. No stored record has them. Volume files have none."""
    with suppress(DamagedFileError, OSError), blaming_the_file("it cannot be read"):
        for instance in _instances(study_ref):
            if not instance.damage:
                header = attributes_of(instance.source)
                patient_id, accession, date = map(header.text, ("PatientID", "AccessionNumber", "StudyDate"))
                return CaseNumbers(patient_id, accession, date, tuple(filter(None, (*identity_of(header), patient_id))))
    return None


def _instances(study_ref: StudyRef) -> Iterable[Instance]:
    """The files of a folder are read only as far as they are needed."""
    if isinstance(study_ref, DicomStudyRef):
        return (instance for part in study_ref.parts for instance in part.instances())
    study = study_ref.read()
    return () if isinstance(study, FileStudy) else study.instances
