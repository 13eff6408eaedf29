"""Drop images that a series holds twice under different UIDs, as it does after a resend through an anonymiser."""

from qa_node.imaging.decoding import pixels_for_comparison
from qa_node.imaging.frames import Frame
from qa_node.imaging.slices import FramesByPosition


def without_copies(by_position: FramesByPosition) -> FramesByPosition:
    """Returns the frames without those that repeat an earlier one's position, time of acquisition and pixels.

    Pixels are read only for frames whose headers give the same time, and at first only at one slice position.
    """
    most = max(map(len, by_position))
    fullest = [frames for frames in by_position if len(frames) == most]
    if len(_distinct(fullest[len(fullest) // 2])) == most:
        return by_position
    distinct = [_distinct(frames) for frames in by_position]
    # Slices that happen to be equal in two phases are no copies, and dropping them would leave holes.
    if _has_equal_counts(by_position) and not _has_equal_counts(distinct):
        return by_position
    return distinct


def _has_equal_counts(by_position: FramesByPosition) -> bool:
    return len(set(map(len, by_position))) == 1


def _distinct(frames: list[Frame]) -> list[Frame]:
    """Returns the frames of one position without copies. Of equal frames, the lowest instance number stays."""
    if len({frame.timing.acquisition for frame in frames}) == len(frames):
        return frames
    first_of_each: dict[tuple, Frame] = {}
    for index, frame in enumerate(sorted(frames, key=lambda frame: frame.timing.instance_number or 0)):
        pixels = pixels_for_comparison(frame)
        if pixels is None:
            identity: tuple = (index,)
        elif not pixels.strip(b"\0"):  # a blank slice looks the same in every phase, so its numbers must agree too
            identity = (frame.timing,)
        else:
            identity = (frame.timing.acquisition, pixels)
        first_of_each.setdefault(identity, frame)
    return list(first_of_each.values())
