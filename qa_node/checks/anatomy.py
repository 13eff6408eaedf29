"""Are the breasts there, whole, and the right way round?"""

import numpy as np

from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.layout import Kind
from qa_node.checks.view import View
from qa_node.taxonomy import Code, Side

_TURNED = "Check the orientation in the header, and any conversion that the images went through."
_FAULTS = {
    Kind.FLIPPED: (Code.WRONG_ORIENTATION, f"The breasts point to the back: the image is flipped. {_TURNED}"),
    Kind.ROTATED: (Code.WRONG_ORIENTATION, f"The breasts point to the side: the image is rotated. {_TURNED}"),
    Kind.CUT_OFF: (
        Code.WRONG_CROP,
        "The edge of the image cuts through a breast. Check the field of view or the crop.",
    ),
    Kind.THORAX: (Code.BREAST_NOT_VISIBLE, "The image shows the inside of the chest and no breast. Check the crop."),
    Kind.OTHER_ANATOMY: (Code.WRONG_ANATOMY, "The image shows another part of the body. Check which series was sent."),
}
_MISSING: dict[Side | None, Kind] = {"left": Kind.NO_LEFT_BREAST, "right": Kind.NO_RIGHT_BREAST}


def _strength(probability: float) -> float:
    """The network saw no real scan, so it must be three to one against a normal view before anything is said."""
    log_odds = float(np.log(max(probability, 1e-9) / max(1 - probability, 1e-9)))
    return strength(log_odds, normal=-3.5, limit=np.log(3))


def _is_flat_chest(probabilities: np.ndarray) -> bool:
    return bool(probabilities[Kind.NO_RIGHT_BREAST : Kind.FLIPPED].sum() > max(probabilities[kind] for kind in _FAULTS))


def check_field_of_view(view: View) -> list[Evidence]:
    probabilities = view.layout.probabilities
    kind = max(_FAULTS, key=lambda each: probabilities[each])
    wrong = probabilities[Kind.FLIPPED :].sum() if _is_flat_chest(probabilities) else 1 - probabilities[Kind.UPRIGHT]
    return [Evidence(_FAULTS[kind][0], _strength(wrong), _FAULTS[kind][1])]


def absence(view: View) -> dict[Side | None, float]:
    """For each breast, the probability that it is gone."""
    probabilities, sides = view.layout.probabilities, view.scan.sides
    if len(sides) == 1:
        absent = {sides[0]: probabilities[Kind.NO_RIGHT_BREAST : Kind.FLIPPED].sum()}
    else:
        absent = {side: probabilities[Kind.NO_BREASTS] + probabilities[_MISSING[side]] for side in sides}
    if _is_flat_chest(probabilities):  # doubt about which side, or between faults, is no reason to pass
        absent[max(absent, key=lambda side: absent[side])] = 1 - probabilities[Kind.UPRIGHT]
    return absent


def _where_expected(view: View, side: Side | None) -> np.ndarray:
    """A breast-sized patch before the chest wall."""
    _, rows, columns = view.of_breast(view.subtraction, side).shape
    y, x = (
        (np.arange(rows)[:, None] - rows) * view.spacing_mm[1],
        (np.arange(columns) - columns / 2) * view.spacing_mm[2],
    )
    return view.placed(np.exp(-((y / 55) ** 2) - (x / 45) ** 2), side)


def check_mastectomy(view: View) -> list[Evidence]:
    message = "The chest is flat where this breast should be, as after a mastectomy. Check the patient's history."
    return [
        Evidence(Code.MASTECTOMY, _strength(chance), message, side, _where_expected(view, side))
        for side, chance in absence(view).items()
    ]
