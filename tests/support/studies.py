"""Small DICOM studies of one phantom, for the node's tests."""

import copy

from pydicom.uid import generate_uid

from qa_node.simulate.dicom import study_datasets
from tests.support.phantoms import phases

SLICES = 18


def small_study(name="A", count=2, **attributes):
    """A study that passes. It has `count` phases, each in its own series."""
    return study_datasets(phases()[:count], name, **attributes)


def faulty_study(name="F", **attributes):
    """A study whose only finding is reversed_subtraction."""
    return study_datasets(phases()[1::-1], name, **attributes)


def changed(datasets, *, new_uids=False, **attributes):
    """Copies with other attributes and, with `new_uids`, other series and instance UIDs."""
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        dataset.update(attributes)
        for keyword in ("SeriesInstanceUID", "SOPInstanceUID") if new_uids else ():
            dataset[keyword].value = generate_uid(entropy_srcs=[dataset[keyword].value])
    return copies


def damage(path, share=0.5):
    """Changes the byte that lies this far into the file."""
    with path.open("r+b") as file:
        place = file.seek(int(path.stat().st_size * share))
        (byte,) = file.read(1)
        file.seek(place)
        file.write(bytes([byte ^ 0xFF]))
