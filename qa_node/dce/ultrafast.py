"""Choose the frame of an ultrafast run that stands for the first post-contrast phase."""

from dataclasses import replace

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import description_of
from qa_node.dce.phase_plan import Pairing, ambiguous_phases
from qa_node.taxonomy import Note

# A run is ultrafast if it has at least this many frames, and they follow each other faster than this.
_MIN_FRAMES = 8
_MAX_FRAME_SECONDS = 25
# Without times, only the number of frames tells. Fewer are enough if the description names an ultrafast sequence.
MIN_FRAMES_WITHOUT_TIMES = 16
_MIN_FRAMES_WITH_NAME = 10
# A conventional first post-contrast phase is centred 60 to 120 s after the injection, which follows a short baseline.
_PEAK_AFTER_INJECTION_SECONDS = 90
_PEAK_AFTER_START_SECONDS = 120


def with_peak_frame(pairing: Pairing) -> Pairing:
    """Returns a conventional run unchanged, and an ultrafast run without the frames before its peak.

    The second frame of an ultrafast run shows no enhancement yet, so it cannot serve as the post-contrast phase.
    """
    phases = pairing.phases
    if pairing.problem:
        return pairing
    seconds = timeline.seconds_from_start(phases)
    if len(phases) < _MIN_FRAMES:
        may_have_just_begun = seconds is not None and seconds[1] < _MAX_FRAME_SECONDS
        return replace(pairing, pair_may_change=True) if may_have_just_begun else pairing
    if seconds is None:
        called_ultrafast = description_of(pairing.post.stack).ultrafast
        if len(phases) < (_MIN_FRAMES_WITH_NAME if called_ultrafast else MIN_FRAMES_WITHOUT_TIMES):
            return pairing
        why = f"an ultrafast run of {len(phases)} volumes has no times"
        return replace(pairing, ultrafast=True, problem=ambiguous_phases([phase.stack for phase in phases], why))
    if np.median(np.diff(seconds)) >= _MAX_FRAME_SECONDS:
        return pairing
    delay = _PEAK_AFTER_INJECTION_SECONDS if pairing.injection_known else _PEAK_AFTER_START_SECONDS
    peak = 1 + int(np.abs(seconds[1:] - (seconds[1] + delay)).argmin())
    note = Note(
        "ultrafast_only",
        f"There is only an ultrafast run; {phases[peak].label}, "
        f"{seconds[peak]:.0f} s after the pre-contrast frame, stands for the first post-contrast phase.",
    )
    from_peak = [phases[0], *phases[peak:]]
    return replace(
        pairing,
        phases=from_peak,
        ultrafast=True,
        skips_phases=True,
        pair_may_change=len(from_peak) == 2,
        notes=(*pairing.notes, note),
    )
