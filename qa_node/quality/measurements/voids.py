"""Parts of a breast that give no signal: near a dead coil element, or around metal."""

import numpy as np
from scipy import ndimage

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.measurements.enhancement import above_noise
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_MM, Tissue


def lost_region(seen: BreastInPhase) -> np.ndarray:
    """Returns, within the breast's box, where even the skin, and all that lies behind it, has lost its signal.

    Dark fat and dark implants lie behind bright skin. So a dark region counts only if it reaches the surface.
    """
    scan, breast = seen.scan, seen.breast
    air, mask, smooth = scan.air_level(seen.phase), breast.mask[breast.box], box_mean(seen.image, 3)
    if scan.skin_signal < scan.parameters["visible_skin_to_air_ratio"] * scan.air_level(scan.first):
        raise NotMeasurable("even the skin gives little more signal than air")
    levels = [scan.upper_fat_signal, scan.skin_signal]
    if scan.dark_fat_signal < scan.muscle_signal:  # beside fat whose suppression has failed, all else looks dark
        levels[0] = min(levels[0], scan.parameters["suppressed_fat_to_muscle_ratio"] * scan.muscle_signal)
    # A phase that is darker everywhere has another scale.
    share = scan.parameters["lost_signal_share"] * min(scan.skin_ratio(seen.phase), 1)
    fat, skin = (np.hypot(air, share * above_noise(level, air)) for level in levels)
    # The mean of a small cube does not follow the noise. It halves the signal of skin, but that stays above the level.
    dark = mask & ~scan.blanked[breast.box] & (smooth < max(fat, scan.parameters["bare_noise_to_air_ratio"] * air))
    if not dark.any():
        return dark
    is_bright = seen.image > max(skin, scan.parameters["visible_fat_to_air_ratio"] * air)
    dark &= box_mean(is_bright, 5) < scan.parameters["bright_neighbours_share"]
    parts, _ = ndimage.label(dark)
    sizes, on_surface = np.bincount(parts.ravel()), np.bincount(parts[breast.skin], minlength=parts.max() + 1)
    reaches_surface = on_surface > scan.parameters["dark_surface_share"] * sizes ** (2 / 3)
    reaches_surface[0] = False
    return reaches_surface[parts]


def signal_loss_percent(seen: BreastInPhase) -> float:
    """Returns the share of the breast that has lost its signal."""
    return float(100 * lost_region(seen).sum() / seen.breast.mask.sum())


def void_depth_mm(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, how deep each voxel lies in a region that is about as dark as air."""
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    air, fat = scan.air_level(scan.first), scan.fat_signal
    # The fat around the breasts is surely no gland. It shows whether suppressed fat is as dark as a void anyway.
    around = scan.first.image[scan.tissues.mask(Tissue.SURROUNDING_FAT)]
    fat = min(fat, float(np.percentile(around, 70))) if around.size > 200 else fat
    faintest = scan.parameters["visible_fat_share"] * scan.tissue_signal
    if fat < max(scan.parameters["visible_fat_to_air_ratio"] * air, faintest):
        raise NotMeasurable("the suppressed fat is as dark as a void")
    brighter = np.maximum(scan.first.image[breast.box], scan.post.image[breast.box] - scan.air_level(scan.post) + air)
    is_dark = brighter < air + scan.parameters["void_signal_share"] * (fat - air)
    is_black = brighter < air + scan.parameters["open_void_signal_share"] * (fat - air)
    mask, is_air = breast.mask[breast.box], scan.tissues.labels[breast.box] == Tissue.AIR
    # The tissue map can take a void for air, and air in a fold for breast. A void has bright tissue on five of its six
    # sides. One that has dimmed the skin has some signal on four, and then it must be black.
    enclosed = is_dark & (mask | is_air) & (_enclosing_sides(mask & (brighter > fat)) >= 5)
    dark = enclosed | (is_black & mask & (_enclosing_sides(mask & ~is_dark) >= 4))
    dark &= ~scan.blanked[breast.box]
    return _depth_mm(box_mean(dark, 3) > 0.6)  # the mean closes single noisy voxels


def _enclosing_sides(walls: np.ndarray) -> np.ndarray:
    """For each voxel, in how many of the six directions a voxel of `walls` lies."""
    sides = np.zeros(walls.shape, np.uint8)
    for axis in range(3):
        sides += np.logical_or.accumulate(walls, axis)
        sides += np.flip(np.logical_or.accumulate(np.flip(walls, axis), axis), axis)
    return sides


def _depth_mm(region: np.ndarray) -> np.ndarray:
    """Returns the distance of each voxel of a mask from the nearest one outside it."""
    depth = np.zeros(region.shape, np.float32)
    for box in ndimage.find_objects(region.view(np.uint8)):
        depth[box] = ndimage.distance_transform_edt(np.pad(region[box], 1), VOXEL_MM)[1:-1, 1:-1, 1:-1]
    return depth


def largest_void_mm(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the diameter of the largest ball that fits into a void. Voxels on its edge are not dark, so one is added
    on each side.
    """
    deepest = float(void_depth_mm(scan, breast).max())
    return 2 * (deepest + VOXEL_MM) if deepest else 0.0
