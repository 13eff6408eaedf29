"""The name, unit and meaning of each measurement. docs/quality.md says what each one misses."""

from typing import NamedTuple

import numpy as np

_UCUM = {"mm": "mm", "%": "%", "mL": "mL", "": "1"}


class Measurement(NamedTuple):
    """`unit` is empty for a ratio, a count or a probability. Of several phases, the worst value is reported."""

    title: str
    unit: str
    explanation: str
    higher_is_worse: bool = True

    @property
    def ucum(self) -> str:
        """The unit's code in UCUM, as DICOM needs it."""
        return _UCUM[self.unit]

    def text(self, value: float) -> str:
        """A value with its unit, for a message."""
        number = (
            f"{value:.0f}" if abs(value) >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")
        )
        return f"{number} {self.unit}".strip()


def _lower_is_worse(title: str, unit: str, explanation: str) -> Measurement:
    return Measurement(title, unit, explanation, higher_is_worse=False)


def _probability(title: str, that: str) -> Measurement:
    return Measurement(f"Probability of {title}", "", f"How sure the shipped networks are that {that}.")


MEASUREMENTS = {
    "anomaly_score": Measurement(
        "Anomaly score", "", "The anomaly network's log odds of an artefact that no other measurement explains."
    ),
    "pixel_size_mm": Measurement("Pixel size", "mm", "The second longest side of a stored voxel."),
    "snr": _lower_is_worse(
        "Signal-to-noise ratio", "", "The signal of gland, skin or muscle over the noise in the breast."
    ),
    "motion_mm": Measurement(
        "Motion", "mm", "How far the breast moved since the pre-contrast phase (95th percentile)."
    ),
    "subtraction_motion_mm": Measurement(
        "Motion in the subtraction", "mm", "The motion that the tissue network reads from a subtraction alone."
    ),
    "phase_correlation": _lower_is_worse(
        "Correlation of the phases", "", "How well fine detail agrees with the pre-contrast phase, once aligned."
    ),
    "blood_enhancement_percent": _lower_is_worse(
        "Enhancement of the blood pool", "%", "The signal that the heart and great vessels gain."
    ),
    "peak_enhancement_percent": _lower_is_worse(
        "Peak enhancement", "%", "The largest gain in the heart or the breasts, over the signal of gland."
    ),
    "pre_blood_to_muscle_ratio": Measurement(
        "Blood over muscle before contrast", "", "Blood is no brighter than muscle until the agent arrives."
    ),
    "unsuppressed_fat_percent": Measurement(
        "Unsuppressed fat", "%", "The share of the fat under the skin that is as bright as the skin."
    ),
    "fat_change_percent": Measurement(
        "Fat that changes between phases", "%", "The share of the breast in which fat is dark in one phase only."
    ),
    "water_to_fat_ratio": _lower_is_worse(
        "Water over fat", "", "The signal of muscle, blood or enhancing tissue over that of the fat under the skin."
    ),
    "side_signal_ratio": _lower_is_worse(
        "Signal over that of the other breast", "", "Left over right for the left breast, and right over left."
    ),
    "breast_to_muscle_ratio": _lower_is_worse(
        "Signal over that of the chest wall", "", "The breast's skin or gland over muscle, before contrast."
    ),
    "signal_loss_percent": Measurement(
        "Region without signal", "%", "The share of the breast where skin and fat have lost two thirds of their signal."
    ),
    "ghost_ratio": Measurement("Ghost ratio", "", "The signal of a displaced copy of the body over that of the body."),
    "blur_mm": Measurement("Blur", "mm", "How much more one phase is blurred than the other (Gaussian sigma)."),
    "wrap_percent": Measurement("Wrap-around", "%", "The share of the breast that other anatomy is folded over."),
    "aliased_percent": Measurement(
        "Aliasing", "%", "The share of the breasts that a copy of the body, or anatomy from beyond the edge, lies over."
    ),
    "stripe_strength_percent": Measurement(
        "Stripe strength", "%", "The amplitude of regular stripes or of a noise line, relative to the tissue signal."
    ),
    "largest_void_mm": Measurement("Largest void", "mm", "The diameter of the largest signal void in the breast."),
    "front_margin_mm": _lower_is_worse(
        "Margin in front",
        "mm",
        "From the nipple to the front edge of the image. It is negative if the edge cuts the breast.",
    ),
    "side_margin_mm": _lower_is_worse(
        "Margin to the side", "mm", "From the breast's foremost part to the nearer left or right edge of the image."
    ),
    "head_foot_margin_mm": _lower_is_worse(
        "Margin to head or feet",
        "mm",
        "From the breast's foremost part to the nearer upper or lower edge of the image.",
    ),
    "intensity_scale_ratio": Measurement(
        "Intensity scale between the phases", "", "The larger scale over the smaller one, as fat and air show them."
    ),
    "blank_slice_count": Measurement(
        "Blank slices", "", "The number of slices through the breasts that hold no image."
    ),
    "subtraction_error_percent": Measurement(
        "Error of the stored subtraction", "%", "How much a stored subtraction differs from post minus pre."
    ),
    "clipped_percent": Measurement(
        "Clipped voxels", "%", "The share of a subtraction where negative values were set to zero."
    ),
    "overflow_percent": Measurement(
        "Voxels that overflowed", "%", "The share of a subtraction whose negative values wrapped in unsigned integers."
    ),
    "changed_voxels_percent": _lower_is_worse(
        "Voxels that change", "%", "The share of the subtraction that is not zero. It is 0 if a phase is blank."
    ),
    "breast_volume_ml": _lower_is_worse("Breast volume", "mL", "The volume of the breast in view, with any implant."),
    "implant_volume_ml": Measurement("Implant volume", "mL", "The volume of the implant in view."),
    "flat_chest_percent": Measurement(
        "Flat chest", "%", "The share of this side's breast region that looks as it does after a mastectomy."
    ),
    "heart_offset_mm": _lower_is_worse(
        "Heart's offset to the left",
        "mm",
        "From the midline to the middle of the blood pool. A mirror makes it negative.",
    ),
    "flipped_probability": _probability("a flip", "the breasts point to the back"),
    "rotated_probability": _probability("a rotation", "the breasts point to a side, the head or the feet"),
    "upside_down_probability": _probability("being upside down", "head and feet are exchanged"),
    "thorax_only_probability": _probability("no breast in view", "the image shows only the inside of the chest"),
    "other_anatomy_probability": _probability("other anatomy", "the image shows another part of the body"),
    "ct_soft_tissue_percent": Measurement(
        "Tissue as even as in CT", "%", "The share of the body that has nearly one value."
    ),
    "gain_asymmetry": _lower_is_worse(
        "Gain over loss", "", "1 if a lone subtraction only gains, and 0 if it loses as much."
    ),
    "darkening_ratio": Measurement(
        "Loss over gain", "", "How dark whole regions of a lone subtraction are, relative to its brightest ones."
    ),
    "blood_to_muscle_gain_ratio": _lower_is_worse(
        "Gain of blood over that of muscle", "", "In a lone subtraction, blood is far brighter than the chest wall."
    ),
    "single_phase_probability": _probability("a single phase", "a lone volume is one image and not a subtraction"),
    "reversed_probability": _probability("a reversed subtraction", "the subtraction is pre minus post"),
    "no_agent_probability": _probability("no agent", "neither phase shows contrast agent"),
    "mismatch_probability": _probability("mismatched phases", "the phases show different tissue"),
}
