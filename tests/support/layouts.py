"""One dynamic run, stored as each vendor stores it. Every layout takes [pre, post 1, post 2] and the study's tags."""

import copy

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import EnhancedMRImageStorage, generate_uid

from qa_node.imaging.volume import Volume
from qa_node.simulate.dicom import series_datasets


def clock(seconds):
    seconds %= 86400
    return f"{seconds // 3600:02d}{seconds // 60 % 60:02d}{seconds % 60:02d}"


def tagged(datasets, volumes, **tags):
    """Sets each tag to its function of (phase, slice)."""
    slices = len(datasets) // volumes
    for index, dataset in enumerate(datasets):
        for keyword, value in tags.items():
            setattr(dataset, keyword, value(*divmod(index, slices)))
    return datasets


def per_phase(phases, study, names, numbers=(5, 6, 7, 8), **tags):
    return [
        dataset
        for phase, name, number in zip(phases, names, numbers, strict=False)
        for dataset in series_datasets([phase], number, **study | tags | {"SeriesDescription": name})
    ]


def part(volume, columns):
    """A range of a volume's columns, from the patient's right to left."""
    turned = volume.reoriented()
    voxels = turned.voxels[..., columns]
    grid = turned.grid.window(np.array([columns.start, 0, 0]), voxels.shape[::-1])
    return Volume(voxels, grid.affine).reoriented(volume.grid.direction)


def enhanced(datasets, volumes, first=1):
    """Classic instances as the frames of one Enhanced MR object."""
    whole = copy.deepcopy(datasets[0])
    slices, frames = len(datasets) // volumes, []

    def group(**tags):
        item = Dataset()
        for keyword, value in tags.items():
            setattr(item, keyword, value)
        return [item]

    for index, dataset in enumerate(datasets):
        frames += group(
            PlanePositionSequence=group(ImagePositionPatient=dataset.ImagePositionPatient),
            FrameContentSequence=group(TemporalPositionIndex=first + index // slices),
            MRImageFrameTypeSequence=group(FrameType=dataset.ImageType),
            PixelValueTransformationSequence=group(RescaleSlope=dataset.get("RescaleSlope", 1), RescaleIntercept=0),
        )
    whole.PerFrameFunctionalGroupsSequence = frames
    whole.SharedFunctionalGroupsSequence = group(
        PlaneOrientationSequence=group(ImageOrientationPatient=whole.ImageOrientationPatient),
        PixelMeasuresSequence=group(PixelSpacing=whole.PixelSpacing),
        MREchoSequence=group(EffectiveEchoTime=float(whole.EchoTime)),
        MRTimingAndRelatedParametersSequence=group(RepetitionTime=whole.RepetitionTime, FlipAngle=whole.FlipAngle),
    )
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "EchoTime", "RescaleSlope"):
        whole.pop(keyword, None)
    whole.SOPClassUID, whole.ImageType = EnhancedMRImageStorage, ["ORIGINAL", "PRIMARY", "MIXED"]
    whole.NumberOfFrames, whole.PixelData = len(datasets), b"".join(dataset.PixelData for dataset in datasets)
    return whole


def siemens(phases, study):
    """Equal descriptions, with inline subtractions and a projection between the phases."""
    name, derived = "t1_fl3d_tra_dynaVIEWS_spair_1+2", {"ImageType": ["ORIGINAL", "PRIMARY", "M", "SUB"]}
    subtraction = phases[0].with_voxels(phases[1].voxels - phases[0].voxels + 100)
    projection = phases[0].with_voxels(phases[1].voxels.max(axis=0, keepdims=True))
    return (
        per_phase(phases, study, [name] * 3, (8, 9, 12))
        + series_datasets([subtraction], 10, SeriesDescription=name + "_SUB", **study | derived)
        + series_datasets([projection], 11, SeriesDescription=name + "_SUB_MIP_TRA", **study | derived)
    )


def ge(phases, study):
    names = ["Ax VIBRANT MPh +C", "Ph1/Ax VIBRANT MPh +C", "Ph2/Ax VIBRANT MPh +C"]
    decoy = series_datasets([phases[2]], 3, SeriesDescription="ax t1 pre", **study | {"RepetitionTime": "600"})
    return per_phase(phases, study, names, (600, 601, 602), ContrastBolusAgent="Gadavist") + decoy


def named_with_shuffled_numbers(phases, study):
    return per_phase(phases, study, ["ax dyn pre", "ax dyn 1st pass", "ax dyn 2nd pass"], (9, 7, 4))


def across_midnight(phases, study):
    datasets = per_phase(phases, study, [""] * 3, (7, 6, 5))
    return tagged(datasets, 3, AcquisitionTime=lambda phase, _: clock(86350 + 90 * phase))


def anonymised(phases, study):
    datasets = per_phase(phases, study, [""] * 3)
    for dataset in datasets:
        for keyword in ("SeriesDescription", "PatientBirthDate", "StudyDate", "RepetitionTime", "BodyPartExamined"):
            del dataset[keyword]
    return datasets


def philips(phases, study):
    """One series, random instance numbers, and a scale of its own for each phase."""
    stored = [phase.with_voxels(phase.voxels * 2**index) for index, phase in enumerate(phases)]
    datasets = series_datasets(stored, 401, SeriesDescription="dyn_eTHRIVE", **study | {"RescaleIntercept": 0})
    numbers = iter(np.random.default_rng(0).permutation(len(datasets)).tolist())
    tagged(datasets, 3, TemporalPositionIdentifier=lambda phase, _: phase + 1, InstanceNumber=lambda *_: next(numbers))
    for dataset in datasets:
        dataset.RescaleSlope = 1.75
        block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
        block.add_new(0x0E, "FL", 2.0 ** (dataset.TemporalPositionIdentifier - 1))
    return datasets


def by_instance_number(phases, study):
    datasets = series_datasets(phases, 2, **study)
    constant = {"TemporalPositionIdentifier": lambda *_: 1, "ContentTime": lambda *_: "101010"}
    return tagged(datasets, 3, InstanceNumber=lambda phase, slice_: 3 * slice_ + phase + 1, **constant)


def by_acquisition_number(phases, study):
    datasets = series_datasets(phases, 2, **study)
    return tagged(
        datasets, 3, AcquisitionNumber=lambda phase, _: phase + 1, InstanceNumber=lambda _, slice_: slice_ + 1
    )


def slope_per_slice(phases, study):
    scales = 1 + np.arange(len(phases[0].voxels))[:, None, None] % 2
    datasets = series_datasets([phase.with_voxels(phase.voxels * scales + 8 * scales) for phase in phases], 2, **study)
    return tagged(datasets, 3, RescaleSlope=lambda _, slice_: 1 / (1 + slice_ % 2), RescaleIntercept=lambda *_: -8)


def pre_then_posts(phases, study):
    posts = series_datasets(phases[1:], 5, SeriesDescription="Ax Vibrant MultiPhase", **study)
    tagged(posts, 2, TriggerTime=lambda phase, slice_: 90_000 * phase + slice_)
    return series_datasets(phases[:1], 4, SeriesDescription="Ax Vibrant MASK", **study) + posts


def breast_by_breast(phases, study):
    width = phases[0].reoriented().grid.size[0]
    sides = {"RT": slice(0, width // 2), "LT": slice(width // 2, width)}
    return [
        dataset
        for number, (side, columns) in enumerate(sides.items(), 3)
        for dataset in series_datasets(
            [part(p, columns) for p in phases], number, SeriesDescription=f"{side} dyn", **study
        )
    ]


def enhanced_one_file(phases, study):
    return [enhanced(series_datasets(phases, 401, **study), 3)]


def enhanced_file_per_phase(phases, study):
    datasets = series_datasets(phases, 6, **study)
    slices = len(datasets) // 3
    return [enhanced(datasets[i * slices : (i + 1) * slices], 1, first=i + 1) for i in range(3)]


def _with_components(phases, study, kinds, wanted):
    datasets = series_datasets([p if kind == wanted else phases[0] for p in phases for kind in kinds], 7, **study)
    return tagged(
        datasets,
        3 * len(kinds),
        ImageType=lambda volume, _: ["DERIVED", "PRIMARY", kinds[volume % len(kinds)]],
        TemporalPositionIdentifier=lambda volume, _: volume // len(kinds) + 1,
    )


def dixon(phases, study):
    return _with_components(phases, study, ["FAT", "IN_PHASE", "WATER"], "WATER")


def dixon_by_description(phases, study):
    fat = per_phase([phases[0]] * 3, study, ["t1_vibe_dixon_F"] * 3, (4, 6, 8))
    return fat + per_phase(phases, study, ["t1_vibe_dixon_W"] * 3, (5, 7, 9))


def magnitude_and_phase(phases, study):
    return _with_components(phases, study, ["P", "M"], "M")


def ultrafast_between(phases, study):
    fast = series_datasets([phases[0].coarsened(14)] * 12, 6, **study | {"SeriesDescription": "", "RepetitionTime": 3})
    tagged(fast, 12, AcquisitionTime=lambda phase, _: clock(36100 + 5 * phase))
    slow = per_phase(phases, study, [""] * 3, (5, 7, 8))
    return fast + tagged(slow, 3, AcquisitionTime=lambda phase, _: clock(36000 + 180 * phase))


def _test_scan(pre):
    noise = np.random.default_rng(0).integers(0, 3, pre.voxels.shape)
    return pre.with_voxels(pre.voxels + noise)


def repeated_pre_by_name(phases, study):
    return per_phase(
        [_test_scan(phases[0]), *phases], study, ["T1 FS pre", "T1 FS pre repeat", "T1 FS post", "T1 FS post"]
    )


def repeated_pre_by_agent(phases, study):
    datasets = per_phase([_test_scan(phases[0]), *phases], study, ["dyn"] * 4)
    return tagged(datasets, 4, ContrastBolusAgent=lambda phase, _: "Dotarem" if phase > 1 else "")


def repeated_pre_unmarked(phases, study):
    return per_phase([_test_scan(phases[0]), *phases], study, ["dyn"] * 4)


def abbreviated(phases, study):
    return per_phase(phases, study, ["AX 3D FS PRE", "AX 3D FS POST"])


def post_stored_another_way(phases, study):
    turned = [phase.reoriented(phase.grid.direction[:, [1, 0, 2]] * [-1, 1, -1]) for phase in phases[1:]]
    return per_phase([phases[0], *turned], study, ["dyn"] * 3)


def _distorted(phase):
    return phase.with_voxels(np.roll(phase.voxels, 1, axis=2))


def _reconstructed_twice(phases, study, names, image_type, times):
    """Each phase is stored first without distortion correction, and then with it."""
    datasets = []
    for index, phase in enumerate(phases):
        tags = study | ({"AcquisitionTime": clock(36000 + 90 * index)} if times else {})
        raw = {"SeriesDescription": names[0], "ImageType": ["ORIGINAL", "PRIMARY", "M", image_type]}
        datasets += series_datasets([_distorted(phase)], 8 + 2 * index, **tags | raw)
        datasets += series_datasets([phase], 9 + 2 * index, SeriesDescription=names[1], **tags)
    return datasets


def uncorrected_twins(phases, study):
    return _reconstructed_twice(phases, study, ["t1_dyn_ND", "t1_dyn"], "NORM", times=True)


def uncorrected_twins_of_one_name(phases, study):
    return _reconstructed_twice(phases, study, ["t1_dyn", "t1_dyn"], "ND", times=True)


def uncorrected_twins_without_times(phases, study):
    return _reconstructed_twice(phases, study, ["t1_dyn_ND", "t1_dyn"], "ND", times=False)


def series_uid_per_slice(phases, study):
    tags = {"TemporalPositionIdentifier": lambda phase, _: phase + 1, "SeriesInstanceUID": lambda _, i: f"2.25.{i + 1}"}
    return tagged(series_datasets(phases, 10000, **study), 3, **tags)


def series_uid_per_volume(phases, study):
    tags = {"AcquisitionNumber": lambda phase, _: phase + 1, "SeriesInstanceUID": lambda phase, _: f"2.25.{9 - phase}"}
    return tagged(series_datasets(phases, 8, **study), 3, **tags)


def under_new_uids(datasets, series_offset=0, instance_offset=0):
    """The same images, as an anonymiser sends them a second time."""
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        dataset.SOPInstanceUID = generate_uid(entropy_srcs=[dataset.SOPInstanceUID])
        dataset.SeriesInstanceUID = generate_uid(entropy_srcs=[dataset.SeriesInstanceUID])
        dataset.SeriesNumber += series_offset
        dataset.InstanceNumber += instance_offset
    return copies


def sent_twice(phases, study):
    datasets = siemens(phases, study)
    return datasets + under_new_uids(datasets)


def real_world_value_mapping(phases, study):
    stored = [phase.with_voxels((phase.voxels + 3) * 2**index) for index, phase in enumerate(phases)]
    datasets = per_phase(stored, study, ["dyn"] * 3, RescaleSlope=1, RescaleIntercept=0)

    def mapping(phase, _):
        item = Dataset()
        item.RealWorldValueSlope, item.RealWorldValueIntercept = 0.5**phase, -3.0
        return [item]

    return tagged(datasets, 3, RealWorldValueMappingSequence=mapping)


def enhanced_with_two_baselines(phases, study):
    datasets = series_datasets([_test_scan(phases[0]), *phases], 401, **study)
    whole = enhanced(datasets, 4)
    whole.ContrastBolusAgentSequence = [Dataset()]
    whole.ContrastBolusAgentSequence[0].ContrastBolusAgentNumber = 1
    for index, frame in enumerate(whole.PerFrameFunctionalGroupsSequence):
        usage = Dataset()
        usage.ContrastBolusAgentAdministered = "YES" if index >= len(datasets) // 2 else "NO"
        frame.ContrastBolusUsageSequence = [usage]
    return [whole]


def run_called_post(phases, study):
    datasets = series_datasets(phases, 701, SeriesDescription="dyn_eTHRIVE_8minPost", **study)
    cropped = [phase.with_voxels(phase.voxels // 2) for phase in phases]
    return datasets + series_datasets(cropped, 71800, SeriesDescription="VOLSER: cropped: original DCE", **study)


LAYOUTS = {
    layout.__name__: layout
    for layout in (
        *(siemens, ge, named_with_shuffled_numbers, across_midnight, anonymised, philips, by_instance_number),
        *(by_acquisition_number, slope_per_slice, pre_then_posts, breast_by_breast, enhanced_one_file),
        *(enhanced_file_per_phase, dixon, dixon_by_description, magnitude_and_phase, ultrafast_between),
        *(repeated_pre_by_name, repeated_pre_by_agent, repeated_pre_unmarked, abbreviated, post_stored_another_way),
        *(uncorrected_twins, uncorrected_twins_of_one_name, uncorrected_twins_without_times, series_uid_per_slice),
        *(series_uid_per_volume, sent_twice, real_world_value_mapping, enhanced_with_two_baselines, run_called_post),
    )
}
