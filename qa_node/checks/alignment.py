"""Do the two phases show the same breast in the same place?"""

from functools import partial

import numpy as np
from scipy import ndimage

from qa_node.checks import registration
from qa_node.checks.contrast import is_reversed
from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.view import View
from qa_node.dce.scan import sample
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Code, Side

# Between the 2 mm that ordinary studies show and the 5 mm that the taxonomy calls a fault.
_LIMIT_MM = 3.9
_MOVED = (
    "The patient moved by about {:.0f} mm between the phases, so edges look like enhancement. Register the phases, "
    "or leave the study out."
)
_MISMATCHED = (
    "The pre-contrast and post-contrast images do not show the same tissue. "
    "Check that both come from this patient, this side and this visit."
)


def check_alignment(view: View) -> list[Evidence]:
    if not view.pair and is_reversed(view):
        return []
    judge = _judge_pair if view.pair else _judge_subtraction
    return [item for found in map_in_two_threads(partial(judge, view), view.scan.sides) for item in found]


def _judge_pair(view: View, side: Side | None) -> list[Evidence]:
    """With the chest wall, which is all that there is after a mastectomy."""
    rows = slice(view.front.stop + view.voxels(25)[1])
    pre, post = (each[:, rows, view.columns(side)] for each in view.details)
    found = registration.match(pre, post, view.spacing_mm)
    heat = view.placed(np.abs(view.of_breast(view.subtraction, side)), side)
    mismatch = Evidence(Code.MISMATCHED_PHASES, strength(found.after, normal=0.8, limit=0.35), _MISMATCHED, side, heat)
    if mismatch.finding:
        return [mismatch]
    distance = float(np.linalg.norm(found.shift_mm))
    return [
        mismatch,
        Evidence(
            Code.MISREGISTRATION, strength(distance, normal=0.5, limit=_LIMIT_MM), _MOVED.format(distance), side, heat
        ),
    ]


def _judge_subtraction(view: View, side: Side | None) -> list[Evidence]:
    """The agent darkens nothing. Motion leaves a dark copy of each bright edge; another's image, thick dark areas."""
    image = view.of_breast(view.subtraction, side)
    noise = 1.4826 * np.median(np.abs(sample(np.diff(image, axis=1, prepend=0)))) / np.sqrt(2)
    brightest = np.percentile(np.abs(sample(image)), 99.5)
    dark, bright = (np.clip(sign * image - noise, 0, brightest) for sign in (-1, 1))
    echo = registration.match(dark - view.smoothed(dark, 17.5), bright - view.smoothed(bright, 17.5), view.spacing_mm)
    distance, heat = float(np.linalg.norm(echo.shift_mm)), view.placed(dark, side)
    # A dark and a bright copy cannot overlap, so even the smallest motion sets them 3 to 5 mm apart.
    moved = min(strength(distance, normal=3, limit=5.7), strength(echo.after, normal=0.05, limit=0.27))
    evidence = [Evidence(Code.MISREGISTRATION, moved, _MOVED.format(distance), side, heat)]
    if not evidence[0].finding:
        thick = np.percentile(sample(ndimage.maximum_filter(image, np.maximum(view.voxels(7.5), 2))), 0.3)
        loss = float(-thick / max(np.percentile(sample(image), 99), noise, 1e-20))
        evidence.append(
            Evidence(Code.MISMATCHED_PHASES, strength(loss, normal=0.02, limit=0.15), _MISMATCHED, side, heat)
        )
    return evidence
