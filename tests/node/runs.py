"""Runs and other series of one phantom study, and what a destination has got of them."""

import numpy as np
from pydicom import uid

from qa_node.simulate.dicom import series_datasets, study_attributes
from tests.support.phantoms import phases


def uids(datasets):
    return [dataset.SOPInstanceUID for dataset in datasets]


def routed(ai):
    """The UID of each C-STORE, so that an object that came twice is there twice."""
    return [each[0] for each in ai.stored]


def series(volume, number, description, minutes, name="A", **attributes):
    """A series that was scanned so many minutes after 9:00."""
    time = {"SeriesDescription": description, "AcquisitionTime": f"{9 + minutes // 60:02d}{minutes % 60:02d}00"}
    return series_datasets([volume], number, **study_attributes(name) | time | attributes)


def run(attempt, pre, post, **attributes):
    """The attempts at the dynamic run are half an hour apart."""
    number, minutes = 100 + 10 * attempt, 10 + 30 * attempt
    first = series(pre, number, "t1 dyn pre", minutes, **attributes)
    return first + series(post, number + 1, "t1 dyn post", minutes + 2, **attributes)


def _with_own_noise(volume, seed):
    return volume.with_voxels(volume.voxels + np.random.default_rng(seed).integers(0, 3, volume.voxels.shape))


def good_run(attempt):
    return run(attempt, *(_with_own_noise(each, attempt) for each in phases()[:2]))


def run_without_contrast(attempt):
    pre = phases()[0]
    return run(attempt, _with_own_noise(pre, attempt), _with_own_noise(pre, 100 + attempt))


def run_with_motion(attempt, side):
    """One breast moves by 12 mm."""
    pre, post = (_with_own_noise(each, attempt) for each in phases()[:2])
    voxels, middle = post.voxels.copy(), post.voxels.shape[2] // 2
    half = np.s_[:, :, middle:] if side == "left" else np.s_[:, :, :middle]
    voxels[half] = np.roll(voxels[half], 3, axis=1)
    return run(attempt, pre, post.with_voxels(voxels))


def t2_series(name="A", **attributes):
    t2 = {"SeriesDescription": "t2 tse", "ScanningSequence": "SE", "RepetitionTime": "4000", "EchoTime": "80"}
    return series_datasets(phases()[:1], 20, **study_attributes(name) | t2 | attributes)


def capture(name="A"):
    return t2_series(name, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT")[:1]
