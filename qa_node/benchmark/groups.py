"""The anomaly groups, and the finding that each should get."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from qa_node.simulate.faults import ARTEFACTS
from qa_node.taxonomy import GRADES, Code, Grades

NORMAL = "normal"
EXTERNAL = "external_normal"  # normal scans from sites that the detector has not learned from
CALIBRATED = "external_calibrated"  # the same scans, once the model has been adapted to their site
CONTROL = "do_nothing"  # normal scans that have passed through the fault simulator without a fault

# The names that the tables give to the built-in checks, alone and together with the default detector.
BUILT_IN = "built-in"
ENSEMBLE = "ensemble"
FITTED = "model:"  # the name of a fitted model starts with this

# The paper's 17 groups.
GROUPS = {
    "vertical_flip": Code.WRONG_ORIENTATION,
    "rotation": Code.WRONG_ORIENTATION,
    "wrong_crop": Code.WRONG_CROP,
    "implant": Code.IMPLANT,
    "mastectomy": Code.MASTECTOMY,
    "misregistered": Code.MISREGISTRATION,
    "mismatched": Code.MISMATCHED_PHASES,
    "reversed_subtraction": Code.REVERSED_SUBTRACTION,
    "pre_contrast": Code.NOT_A_SUBTRACTION,
    "post_contrast": Code.NOT_A_SUBTRACTION,
    "t2": Code.NOT_A_SUBTRACTION,
    "breast_not_visible": Code.BREAST_NOT_VISIBLE,
    "breast_ct": Code.WRONG_MODALITY,
    "self_subtraction": Code.NO_ENHANCEMENT,
    "kidney_mr": Code.WRONG_ANATOMY,
    "liver_mr": Code.WRONG_ANATOMY,
    "prostate_mr": Code.WRONG_ANATOMY,
}

SURGERY = ("implant", "mastectomy")
OTHER_ANATOMY = ("breast_ct", "kidney_mr", "liver_mr", "prostate_mr")

# These groups are reported beside the 17, and are never counted in their means.
SIMULATED = ("implant_simulated", "mastectomy_simulated")
UNFORESEEN = tuple(ARTEFACTS)


class Grouping(NamedTuple):
    """How a suite's groups of faults are averaged. Both fields map the name of a mean to its groups.

    Each group that counts in the overall means is in one of the `categories`.
    """

    categories: Mapping[str, tuple[str, ...]]
    other_means: Mapping[str, tuple[str, ...]]

    @property
    def groups(self) -> list[str]:
        """The groups that count in the overall means."""
        return [group for groups in self.categories.values() for group in groups]


def _groups_by(grade: str) -> dict[Any, tuple[str, ...]]:
    """Maps each value of this attribute of `Grades` to the paper's groups that have it."""
    value_of = {group: getattr(GRADES[code], grade) for group, code in GROUPS.items()}
    return {value: tuple(group for group in GROUPS if value_of[group] == value) for value in value_of.values()}


PAPER_GROUPING = Grouping(
    {str(category): groups for category, groups in _groups_by("category").items()},
    {f"{grade}={value}": groups for grade in Grades._fields for value, groups in sorted(_groups_by(grade).items())},
)

# The AUROCs of Tappermann et al. (2026) that are known to us, by detector and group.
PAPER = {
    ("patchcore", "vertical_flip"): 0.816,
    ("patchcore", "mastectomy"): 0.679,
    ("patchcore-pe", "vertical_flip"): 0.978,
    ("patchcore-pe", "mastectomy"): 0.835,
    ("patchcore-pe", "group_weighted"): 0.954,
    ("patchcore-pe", "sample_weighted"): 0.949,
    ("ra-2d", EXTERNAL): 0.553,
    ("ra-3d", "group_weighted"): 0.936,
    ("ra-3d", EXTERNAL): 0.557,
    ("vqgan-transformer", "self_subtraction"): 0.0,
    ("vqgan-ddpm", "reversed_subtraction"): 0.157,
}
