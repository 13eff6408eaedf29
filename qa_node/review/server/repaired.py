"""A study before and after its repairs, as series for the viewer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qa_node.dataset.fates import sound_sides
from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.pipeline.overlays import overlays_of
from qa_node.pipeline.repair import RepairedStudy
from qa_node.pipeline.repairable import Repair
from qa_node.pipeline.study import StudyCheck
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.repairs.correction import post_phases
from qa_node.review.server.images import ViewerSeries, subtraction_of
from qa_node.review.server.views import ViewerImage

# The measurement that shows best what each repair has done.
_SHOWN = {
    Repair.PHASE_ORDER: "reversed_probability",
    Repair.SCALE: "intensity_scale_ratio",
    Repair.MOTION: "motion_mm",
    Repair.SUBTRACTION: "subtraction_error_percent",
}
_DIRECTIONS = {"L": "left", "R": "right", "A": "front", "P": "back", "H": "head", "F": "feet"}


def before_and_after(source: StudyCheck, repaired: RepairedStudy) -> list[ViewerSeries]:
    """Returns a series for each scan: its subtractions before and after on one grey scale, and the repaired phases."""
    codes = ", ".join(repaired.assessment.codes)
    sound = sound_sides(repaired.assessment.to_json())
    verdict = f"Only the {sound[0]} breast passes now; the other still has {codes}." if codes else "It passes now."
    remark = " ".join([*map(_in_words, repaired.repairs), verdict])
    befores = source.scans or [None] * len(repaired.scans)  # a study that lacked slices could not be read
    tissue_maps = [each for each in overlays_of(repaired.scans, repaired.scoring) if not each.code]
    is_turned = any(each["kind"] == Repair.ORIENTATION for each in repaired.repairs)
    series = partial(ViewerSeries, "Repaired", remark=remark, sound_sides=sound, is_turned=is_turned)
    return [
        series(_images(before, after), scan=after, overlays=[each for each in tissue_maps if each.scan == number])
        for number, (before, after) in enumerate(zip(befores, repaired.scans, strict=True))
    ]


def _images(before: Scan | None, after: Scan) -> list[ViewerImage]:
    shown = 1 if before else 0  # the index of the repaired subtraction
    images = [ViewerImage("After", after.subtraction, "subtraction")]
    if before:
        images.insert(0, ViewerImage("Before", partial(_on_grid, lambda: before.subtraction, after), "before", shown))
    if after.pre and after.post:
        images += [ViewerImage("Pre", after.pre, "pre", shown + 2), ViewerImage("Post", after.post, "post", shown + 2)]
    if before:
        for old, new in zip(post_phases(before)[1:], post_phases(after)[1:], strict=True):
            earlier = partial(_on_grid, partial(subtraction_of, old.load, before), after)
            images.append(ViewerImage(f"Sub {old.number} before", earlier, window_of=shown))
            images.append(
                ViewerImage(
                    f"Sub {new.number} after", partial(subtraction_of, new.load, after), "other", shown, new.name
                )
            )
        images += [
            ViewerImage(f"Stored {each.name} before", partial(_on_grid, each.load, after))
            for each in before.stored_subtractions
        ]
    return images


def _on_grid(load: Callable[[], Volume], scan: Scan) -> Volume:
    return load().resampled(scan.subtraction.grid)


def _in_words(record: dict[str, Any]) -> str:
    """Says which repair was made, and how it changed its measurement."""
    if turns := record["parameters"].get("stated_and_true"):
        wrong = [f"“{_DIRECTIONS[a]}” is the {_DIRECTIONS[b]}" for a, b in turns.items() if a != b]
        verb = "Mirrored" if record["parameters"]["mirrored"] else "Turned"
        return f"{verb}: what the file calls {', and '.join(wrong)}."
    kind, name = record["kind"].replace("_", " "), _SHOWN.get(record["kind"], "")
    before, after = ([each[name] for each in record[key].values() if name in each] for key in ("before", "after"))
    if not before or not after:
        return f"Repaired: {kind}."
    measurement = MEASUREMENTS[name]
    change = f"from {measurement.text(max(before))} to {measurement.text(max(after))}"
    return f"Repaired: {kind}. {measurement.title}: {change}."
