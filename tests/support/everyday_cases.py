"""Each everyday fault at several strengths, with the measurement that should rise and the code that it should get."""

from typing import NamedTuple

from qa_node.simulate.faults import EverydayFault
from tests.support import everyday


class Series(NamedTuple):
    """The last two `strengths` are those at which anyone would reject the scan."""

    make: EverydayFault
    measurement: str
    code: str
    strengths: tuple


EVERYDAY = {
    "rigid motion, mm": Series(everyday.rigid_motion, "motion_mm", "misregistration", (2, 4, 7, 12)),
    "local motion, mm": Series(everyday.local_motion, "motion_mm", "misregistration", (2, 4, 7, 10)),
    "failed fat suppression, radius in mm": Series(
        everyday.failed_fat_suppression, "unsuppressed_fat_percent", "fat_suppression_failure", (20, 35, 55, 75)
    ),
    "fat bright in one phase, radius in mm": Series(
        everyday.drifting_fat_suppression, "fat_change_percent", "fat_suppression_failure", (15, 28, 45, 65)
    ),
    "dead coil element, radius in mm": Series(
        everyday.dead_coil, "signal_loss_percent", "signal_loss", (20, 35, 55, 75)
    ),
    "weak side, share lost": Series(everyday.weak_side, "side_signal_ratio", "signal_loss", (0.2, 0.4, 0.7, 0.9)),
    "ghosts, share": Series(everyday.ghosting, "ghost_ratio", "ghosting", (0.03, 0.08, 0.18, 0.3)),
    "blur, sigma in mm": Series(everyday.blur, "blur_mm", "ghosting", (1, 2, 3.5, 5)),
    "wrap from behind, share of length": Series(
        everyday.wrap_around, "aliased_percent", "wrap_around", (0.1, 0.3, 0.6, 0.9)
    ),
    "wrap from the side, mm": Series(everyday.side_wrap, "aliased_percent", "wrap_around", (60, 100, 140, 160)),
    "stripes, share": Series(everyday.spikes, "stripe_strength_percent", "stripes", (0.02, 0.06, 0.15, 0.3)),
    "noise, share": Series(everyday.noise, "snr", "low_snr", (0.05, 0.12, 0.3, 0.5)),
    "metal, diameter in mm": Series(everyday.metal_void, "largest_void_mm", "metal_artefact", (12, 22, 35, 50)),
    "low dose, share lost": Series(
        everyday.low_dose, "peak_enhancement_percent", "weak_enhancement", (0.3, 0.6, 0.8, 0.88)
    ),
    "agent in pre, share": Series(
        everyday.early_injection, "blood_enhancement_percent", "contrast_in_pre", (0.1, 0.3, 0.7, 0.9)
    ),
    "other scale, ratio": Series(everyday.other_scale, "intensity_scale_ratio", "scale_mismatch", (1.05, 1.15, 1.4, 2)),
    "blank slices, count": Series(everyday.blank_slices, "blank_slice_count", "blank_slices", (1, 2, 4, 10)),
    "cut in front, share": Series(everyday.cut_in_front, "front_margin_mm", "wrong_crop", (0.03, 0.1, 0.25, 0.45)),
    "cut above or below, share": Series(
        everyday.cut_above_or_below, "head_foot_margin_mm", "wrong_crop", (0.3, 0.6, 0.85, 1)
    ),
}
