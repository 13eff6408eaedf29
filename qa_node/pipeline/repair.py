"""Repair the faults of an assessed study that have one right answer, and assess it again (docs/repairs.md).

Most repairs lose nothing: the result is the scan as it should have been delivered, so its assessment is as good as any.
Registration interpolates, and could hide another fault. So it must leave every other finding as it was.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qa_node.dce.absent_slices import plan_with_stand_ins
from qa_node.dce.scan import Scan
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Volume
from qa_node.pipeline.repairable import REPAIR_OF, Repair
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import StudyCheck, assess, load_scans
from qa_node.quality.profile import Profile
from qa_node.repairs import orientation, scale, slices, subtraction
from qa_node.repairs.correction import CannotRepair, Correction
from qa_node.results import Assessment, BreastResult
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding, Note, Side

_ENHANCEMENT = ("peak_enhancement_percent", "blood_enhancement_percent")
_REPAIRED_IF_MINOR = ("heart_offset_mm", "intensity_scale_ratio", "motion_mm", "subtraction_error_percent")
_RECORDED = {
    Repair.MISSING_SLICES: ("blank_slice_count", "head_foot_margin_mm", "side_margin_mm"),
    Repair.ORIENTATION: ("flipped_probability", "rotated_probability", "heart_offset_mm"),
    Repair.PHASE_ORDER: ("reversed_probability", "gain_asymmetry", *_ENHANCEMENT),
    Repair.SCALE: ("intensity_scale_ratio", *_ENHANCEMENT),
    Repair.MOTION: ("motion_mm", "phase_correlation", "blur_mm", "snr"),
    Repair.SUBTRACTION: ("subtraction_error_percent", "overflow_percent"),
}


@dataclass(frozen=True, kw_only=True)
class RepairedStudy(StudyCheck):
    """A study after its repairs. Its `assessment` always describes its `scans`.

    Attributes:
        repairs: A record of each repair, ready for JSON. With none, the study is as it was.
        not_repaired: A sentence that says why a repair that was tried does not count, or None.
        corrections: For each scan, what the repairs did to it, in their order.
    """

    repairs: tuple[dict[str, Any], ...] = ()
    not_repaired: str | None = None
    corrections: tuple[tuple[Correction, ...], ...] = ()

    def carry(self, volume: Volume, scan_index: int = 0, *, drawn_on: int = 0) -> Volume:
        """Moves a mask of the source as the images of a scan were moved. Its voxels keep their size.

        `drawn_on` is the number of the post-contrast phase that it was drawn on, or 0 for the pre-contrast
        phase. The result is placed in the patient as the repaired scan is, and may need resampling onto its grid.
        """
        for correction in self.corrections[scan_index] if self.corrections else ():
            volume = Volume(volume.voxels, correction.placement @ volume.affine)
            if deformation := correction.deformations.get(drawn_on):
                volume = deformation.applied_to_mask(volume)
        return volume

    def place(self, volume: Volume, scan_index: int = 0) -> Volume | None:
        """Returns another image of the source, such as T2, as it lies in the repaired scan; None if that is unclear.

        A fault of the orientation need not concern it. So it is turned only if it then fits the phases better.
        """
        turned = self.carry(volume, scan_index)
        if np.allclose(turned.affine, volume.affine):
            return volume
        return orientation.best_fitting([volume, turned], self.scans[scan_index])


def repair_study(assessed: StudyCheck, model: Model, settings: Settings) -> RepairedStudy:
    """Returns the study repaired, and assessed again with `model`. `settings` gives the device and the rules.

    The repairs count only if a breast that had a finding has none afterwards, or if the study passes before and after.
    Otherwise the study is returned as it was.
    """
    study, refusals = RepairedStudy(**vars(assessed)), []
    for kind in Repair:
        try:
            study = _after_repair(study, kind, model, settings)
        except CannotRepair as error:
            refusals.append(str(error))
    # Phases can be compared only once they have one scale and lie still.
    for scan, corrections in zip(study.scans, study.corrections, strict=False):
        if any("exchanged" in each.parameters for each in corrections) and not subtraction.starts_earliest(scan):
            refusal = "After the exchange, its first post-contrast phase would look later than another one."
            return RepairedStudy(**vars(assessed), not_repaired=refusal)
    before, after = assessed.assessment, study.assessment
    if not after.findings or _clean_sides(after) > _clean_sides(before):
        return study
    if study.repairs and not refusals:
        refusals.append(f"After its repair it still has the finding {', '.join(after.codes)}.")
    return RepairedStudy(**vars(assessed), not_repaired=refusals[0] if refusals else None)


def _after_repair(study: RepairedStudy, kind: Repair, model: Model, settings: Settings) -> RepairedStudy:
    """Makes one kind of repair in each scan that needs it. Raises CannotRepair."""
    before = study.assessment
    if kind is Repair.MISSING_SLICES and before.codes == [Code.MISSING_SLICES]:
        loaded, results = _crop_absent_slices(study, model.profile, settings)
    else:
        loaded = StudyCheck(study=study.study, plan=study.plan, notes=study.notes, scans=study.scans)
        results = {
            index: _repaired_scan(kind, scan, model.profile, settings.device)
            for index, scan in enumerate(study.scans)
            if _is_needed(kind, scan, before)
        }
    if not results:
        return study
    scans = tuple(results[index][0] if index in results else scan for index, scan in enumerate(loaded.scans))
    assessed = assess(replace(loaded, scans=scans), model)
    after, records = assessed.assessment, list(study.repairs)
    corrections = list(study.corrections or [()] * len(scans))
    for index, (scan, correction) in results.items():
        _require_evidence(kind, scan, before, after, model.profile)
        corrections[index] += (correction,)
        records.append(
            {
                "kind": kind.value,
                "side": scan.sides[0] if len(scans) > 1 else None,
                "codes": list(dict.fromkeys(each.code for each in _faults(kind, scan, before))),
                "parameters": correction.parameters,
                "before": _measurements(kind, scan, before),
                "after": _measurements(kind, scan, after),
            }
        )
    return RepairedStudy(**vars(assessed), repairs=tuple(records), corrections=tuple(corrections))


def _crop_absent_slices(
    study: StudyCheck, profile: Profile, settings: Settings
) -> tuple[StudyCheck, dict[int, tuple[Scan, Correction]]]:
    """Reads a study that lacks slices. Returns it, and the repair of each scan that lacked any, by its index."""
    completed = plan_with_stand_ins(study.study, settings.rules)
    if completed is None:
        raise CannotRepair("The absent slices do not all lie near the first or the last one.")
    loaded = load_scans(StudyCheck(study=study.study, plan=completed.plan, notes=completed.plan.notes))
    if loaded.problem:
        raise CannotRepair(f"Apart from its absent slices, it has the finding {loaded.problem.code}.")
    results = {}
    for index, scan in enumerate(loaded.scans):
        if (absent := slices.indices_at(scan, completed.absent_mm)).size:
            results[index] = slices.crop_slices(scan, profile, absent)
            if isinstance(study.study, FileStudy):
                slices.require_slices_in_step(results[index][0])
    if not results:
        raise CannotRepair("The absent slices lie outside the part that both phases cover.")
    return loaded, results


def _repaired_scan(kind: Repair, scan: Scan, profile: Profile, device: str) -> tuple[Scan, Correction]:
    match kind:
        case Repair.MISSING_SLICES:
            return slices.crop_slices(scan, profile, slices.blank_slices(scan))
        case Repair.ORIENTATION:
            return orientation.turn_upright(scan, profile)
        case Repair.PHASE_ORDER:
            return subtraction.swap_phases(scan)
        case Repair.SCALE:
            return scale.match_scales(scan, profile)
        case Repair.SUBTRACTION:
            return subtraction.remake_subtractions(scan)
        case Repair.MOTION:  # only this one needs PyTorch
            from qa_node.detectors.devices import choose_device
            from qa_node.repairs.motion import register_phases

            return register_phases(scan, profile, choose_device(device))


def _is_needed(kind: Repair, scan: Scan, assessment: Assessment) -> bool:
    faults = _faults(kind, scan, assessment)
    if kind is Repair.MOTION:  # registration is slow, and of no use to a breast that would keep another finding
        others = _beyond_registration(assessment)
        return any(_concerning([side], faults) and not _concerning([side], others) for side in scan.sides)
    return bool(faults)


def _faults(kind: Repair, scan: Scan, assessment: Assessment) -> list[Finding | Note]:
    """The findings and the minor faults of a scan that `kind` is for."""
    notes = [each for each in assessment.notes if each.measurement in _REPAIRED_IF_MINOR]
    faults = _concerning(scan.sides, [*assessment.findings, *notes])
    return [each for each in faults if REPAIR_OF.get(Code(each.code)) is kind]


def _require_evidence(kind: Repair, scan: Scan, before: Assessment, after: Assessment, profile: Profile) -> None:
    """Raises CannotRepair if the repair did harm, or if it may only have hidden a fault."""
    if not _clean_sides(before) <= _clean_sides(after):
        raise CannotRepair(f"Its repair gave a breast the finding {', '.join(after.codes)}.")
    values = [breast.measurements for breast in _breasts(scan, after)]
    is_about_signal = scan.pre and kind in (Repair.PHASE_ORDER, Repair.SCALE)
    peak = max((each["peak_enhancement_percent"] or 0 for each in values), default=0)
    if is_about_signal and peak < profile.parameters["repaired_peak_percent"]:
        raise CannotRepair("After its repair, it would show no clear enhancement.")
    if kind is Repair.MOTION:
        kept = {(each.code, each.side) for each in _beyond_registration(before)}
        if not kept <= {(each.code, each.side) for each in after.findings}:
            raise CannotRepair("Registration would hide another of its faults.")
        clean = [each.measurements for each in _breasts(scan, after) if each.side in _clean_sides(after)]
        if any((each["phase_correlation"] or 0) < profile.parameters["registered_correlation"] for each in clean):
            raise CannotRepair("Even after registration, the phases do not clearly show the same tissue.")


def _beyond_registration(assessment: Assessment) -> list[Finding]:
    """The findings that registration does not mend. It does mend a stored subtraction, which is made again."""
    return [each for each in assessment.findings if each.code not in (Code.MISREGISTRATION, Code.SUBTRACTION_MISMATCH)]


def _concerning(sides: Iterable[Side | None], faults: Iterable[Finding | Note]) -> list[Finding | Note]:
    return [each for each in faults if each.side in (None, *sides)]


def _breasts(scan: Scan, assessment: Assessment) -> list[BreastResult]:
    return [breast for breast in assessment.breasts if breast.side in scan.sides]


def _clean_sides(assessment: Assessment) -> set[Side | None]:
    return {breast.side for breast in assessment.breasts if not _concerning([breast.side], assessment.findings)}


def _measurements(kind: Repair, scan: Scan, assessment: Assessment) -> dict[str, dict[str, float]]:
    """The values that tell about this kind of repair and could be measured, by side."""
    return {
        breast.side or "unknown": {
            name: value for name in _RECORDED[kind] if (value := breast.measurements.get(name)) is not None
        }
        for breast in _breasts(scan, assessment)
    }
