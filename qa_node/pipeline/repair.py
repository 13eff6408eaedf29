"""Repair the faults of an assessed study that have one right answer, and assess it again (docs/repairs.md)."""

from dataclasses import dataclass, replace
from typing import Any

from qa_node.imaging.volume import Volume
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import AssessedStudy, LoadedStudy, assess
from qa_node.quality.repairs.correction import Correction
from qa_node.quality.repairs.subtraction import remake_subtractions, swap_phases
from qa_node.results import Verdict
from qa_node.settings import Settings
from qa_node.taxonomy import Code


@dataclass(frozen=True, kw_only=True)
class RepairedStudy(AssessedStudy):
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
        """Moves a T2 volume or a mask of the source as the images of a scan were moved. Its voxels keep their size.

        For a mask, `drawn_on` is the number of the post-contrast phase that it was drawn on, or 0 for the pre-contrast
        phase. The result is placed in the patient as the repaired scan is, and may need resampling onto its grid.
        """
        for correction in self.corrections[scan_index] if self.corrections else ():
            volume = Volume(volume.voxels, correction.placement @ volume.affine)
            if deformation := correction.deformations.get(drawn_on):
                volume = deformation.applied_to_mask(volume)
        return volume


def repair_study(assessed: AssessedStudy, model: Model, settings: Settings) -> RepairedStudy:
    """Returns the study repaired and assessed again with `model`, or as it was if no repair makes it pass."""
    for kind, code, correct in (
        ("phase_order", Code.REVERSED_SUBTRACTION, swap_phases),
        ("subtraction", Code.SUBTRACTION_MISMATCH, remake_subtractions),
    ):
        if assessed.assessment.codes == [code] and len(assessed.scans) == 1:
            correction = correct(assessed.scans[0])
            loaded = LoadedStudy(study=assessed.study, plan=assessed.plan, notes=assessed.notes)
            after = assess(replace(loaded, scans=(correction.scan,)), model)
            if after.assessment.verdict is Verdict.PASS:
                record = {"kind": kind, "parameters": correction.parameters}
                return RepairedStudy(**vars(after), repairs=(record,), corrections=((correction,),))
    return RepairedStudy(**vars(assessed))
