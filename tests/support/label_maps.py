"""Render the samples' real label maps as DCE pairs. They have no thorax, so a simulated one is put behind them."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from qa_node.imaging.volume_files import read_volume
from qa_node.quality.tissues import BREAST_MASK_DEPTH_MM, Tissue
from qa_node.simulate import breasts, thorax
from qa_node.simulate.body import Body, Signal, random_blood, random_fat, random_muscle, random_skin
from qa_node.simulate.phantom import Phantom, Site, breast_coil

_FRONT_MM, _BEHIND_MM, _HALF_HEIGHT_MM = 20, 110, 90


def render(path, seed, with_thorax=True):
    """Returns a phantom whose breasts are those of the label map. Its `labels` hold the true breast mask."""
    labels, spacing = _placed_labels(path)
    site = Site.random(seed)
    site = replace(site, spacing_mm=tuple(spacing[::-1]), field_mm=tuple((labels.shape * spacing)[::-1]))
    space = site.space(np.random.default_rng([seed, 8]))
    tissue = labels != 0
    rows = np.arange(labels.shape[1])[:, None]
    last = np.where(tissue.any(axis=1), labels.shape[1] - 1 - tissue[:, ::-1].argmax(axis=1), labels.shape[1])
    behind = rows > last[:, None]
    z, x = len(labels) // 2, labels.shape[2] // 2
    skin_row, sternum_row = (np.median(each[z - 5 : z + 5, x - 3 : x + 3]) for each in (tissue.argmax(axis=1), last))
    space = space.with_coordinates(space.x, space.y - space.y[0, int(skin_row), 0], space.z)
    body, muscle, blood = Body(space), random_muscle(space), random_blood(space)

    def paint(mask, signal, label, texture=None):
        body.paint(torch.from_numpy(mask.astype(np.float32)), signal, label, texture)

    paint(tissue, random_skin(space), Tissue.FAT)
    paint(labels >= 4, random_fat(space), Tissue.FAT, 1 + 0.05 * space.noise(4))
    gland = np.select([labels == 4, labels > 0], [0.5, labels < 4])
    paint(gland, Signal(1.0, space.draw_log(0.04, 0.6), 1.0), Tissue.GLAND, 1 + 0.1 * space.noise(5))
    paint(labels < -2, Signal(0.9, space.draw(1, 2), 1.2), Tissue.GLAND)
    breasts.paint_vessels(body, torch.from_numpy(np.where(labels > 0, 9.0, 0.0).astype(np.float32)), blood)
    paint(labels == -1, muscle, Tissue.CHEST_WALL)
    if with_thorax:
        paint(behind, muscle, Tissue.CHEST_WALL)
        depth = ndimage.distance_transform_edt(behind[:, ::2, ::2], sampling=spacing * (1, 2, 2))
        depth = ndimage.zoom(depth, np.divide(labels.shape, depth.shape), order=1).astype(np.float32)
        build = replace(breasts.Build.random(space), sternal_fat=(sternum_row - skin_row) * spacing[1])
        thorax.paint_thorax(body, build, torch.from_numpy(np.where(behind, depth, -9)), muscle, blood)
    phantom = Phantom.of(body, seed, site, breast_coil(space, site.coil_reach_mm))
    in_mask = tissue & (labels != -1) & (rows < sternum_row + BREAST_MASK_DEPTH_MM / spacing[1])
    return replace(phantom, labels=in_mask)


def _placed_labels(path):
    """The labels around the nipples' level at about 2 mm, with air in front and room for the thorax behind."""
    volume = read_volume(path).reoriented()
    steps = np.maximum(np.round(2 / volume.grid.spacing_mm[::-1]), 1).astype(int)
    labels, spacing = volume.voxels[:: steps[0], :: steps[1], :: steps[2]], volume.grid.spacing_mm[::-1] * steps
    nipples = np.nonzero(labels[:, : round(20 / spacing[1])])[0].mean()
    half = _HALF_HEIGHT_MM / spacing[0]
    labels = labels[max(round(nipples - half), 0) : round(nipples + half)]
    return np.pad(labels, ((0, 0), (round(_FRONT_MM / spacing[1]), round(_BEHIND_MM / spacing[1])), (0, 0))), spacing


def breast_dice(quality, truth):
    """Dice between the tissue map's breast mask and a Volume that is 1 in the breasts, on the grid of the latter."""
    labels = quality.tissue_map
    mask = np.isin(labels.voxels, [Tissue.FAT, Tissue.GLAND, Tissue.IMPLANT, Tissue.SURROUNDING_FAT])
    found, true = labels.with_voxels(mask).resampled(truth.grid).voxels > 0.5, truth.voxels > 0.5
    return 2 * (found & true).sum() / (found.sum() + true.sum())
