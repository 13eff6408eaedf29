import pytest

from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import phases, write_case


@pytest.fixture
def folder(tmp_path):
    """Three studies: `a` is DICOM and passes, `b` is NIfTI and passes, and `c` is flagged."""
    write_files(study_datasets(phases(0, 2), "A"), tmp_path / "in/a")
    write_case(tmp_path / "in/b", *phases(1, 2))
    write_case(tmp_path / "in/c", *phases(2, 2)[::-1])
    return tmp_path / "in"
