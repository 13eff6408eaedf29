"""Write volumes as classic MR Image Storage instances, as a scanner would."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from qa_node.imaging.volume import Volume


def _decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.9g}" for value in values]


def study_attributes(name: str) -> dict[str, Any]:
    """An invented patient and study. The same name gives the same UIDs."""
    return {
        "PatientName": f"PHANTOM^{name}",
        "PatientID": f"PHANTOM-{name}",
        "PatientBirthDate": "19700101",
        "PatientSex": "F",
        "StudyInstanceUID": generate_uid(entropy_srcs=[name, "study"]),
        "FrameOfReferenceUID": generate_uid(entropy_srcs=[name, "frame"]),
        "StudyDate": "20260101",
        "StudyTime": "090000",
        "StudyID": "1",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "BodyPartExamined": "BREAST",
        "Manufacturer": "qa-node phantom",
    }


def series_datasets(volumes: Sequence[Volume], number: int, **attributes: Any) -> list[Dataset]:
    """One instance per slice, volume after volume. `attributes` must name the study, and override any default."""
    series_uid = generate_uid(entropy_srcs=[attributes["StudyInstanceUID"], str(number)])
    common = {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "SeriesInstanceUID": series_uid,
        "SeriesNumber": number,
        "ScanningSequence": "GR",
        "SequenceVariant": "SP",
        "MRAcquisitionType": "3D",
        "RepetitionTime": "4.5",
        "EchoTime": "1.7",
        "FlipAngle": "10",
        "MagneticFieldStrength": "1.5",
    } | attributes
    datasets: list[Dataset] = []
    for volume in volumes:
        grid = volume.grid
        for index, pixels in enumerate(volume.voxels):
            dataset = Dataset()
            for keyword, value in common.items():
                setattr(dataset, keyword, value)
            dataset.file_meta = FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            dataset.InstanceNumber = len(datasets) + 1
            dataset.ImagePositionPatient = _decimals(grid.to_patient(np.array([0, 0, index])))
            dataset.ImageOrientationPatient = _decimals(grid.direction[:, :2].T.ravel())
            dataset.PixelSpacing = _decimals(grid.spacing_mm[1::-1])
            dataset.SliceThickness = _decimals(grid.spacing_mm[2:])
            dataset.set_pixel_data(np.clip(pixels, 0, 65535).round().astype(np.uint16), "MONOCHROME2", 16)
            dataset.SOPInstanceUID = generate_uid(entropy_srcs=[series_uid, str(len(datasets))])
            datasets.append(dataset)
    return datasets


def study_datasets(phases: Sequence[Volume], name: str, **attributes: Any) -> list[Dataset]:
    """One series per phase, 90 s apart, under one description."""
    common = study_attributes(name) | {"SeriesDescription": "t1 dyn tra fs"} | attributes
    times = (f"09{10 + 3 * i // 2:02d}{30 * (i % 2):02d}" for i in range(len(phases)))
    series = (
        series_datasets([phase], 5 + i, **{"AcquisitionTime": time} | common)
        for i, (phase, time) in enumerate(zip(phases, times, strict=True))
    )
    return [dataset for datasets in series for dataset in datasets]


def write_files(datasets: Iterable[Dataset], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{index:05d}.dcm", enforce_file_format=True)
    return folder
