"""Phantoms of what is not breast MR: abdomen, pelvis, and a supine chest CT."""

from dataclasses import replace

import numpy as np
import torch

from qa_node.imaging.volume import Volume
from qa_node.simulate.breasts import Build
from qa_node.simulate.organs import hounsfield_units, make_organ
from qa_node.simulate.patient import make_patient, placed
from qa_node.simulate.phantom import Phantom, Site


def make_organ_phantom(organ: str, seed: int, site: Site) -> Phantom:
    """`organ` is liver, kidney or prostate. The prostate's field of view is small, as it is in practice."""
    rng = np.random.default_rng([seed, 4])
    if organ == "prostate":
        width = rng.uniform(160, 240)
        site = replace(site, field_mm=(width, width, 90))
    space = site.space(rng)
    return Phantom.of(make_organ(space, organ), seed, site, torch.exp(0.15 * space.noise(120)))


def make_chest_ct(seed: int, site: Site) -> Volume:
    """In Hounsfield units. The patient lies on her back, so her breasts spread over the chest."""
    space = site.space(np.random.default_rng([seed, 5]))
    build = replace(Build.random(space), length=space.draw(15, 35), half_width=space.draw(60, 75))
    body = make_patient(placed(space, (0, -100, 0)), build)
    voxels = hounsfield_units(body) + space.draw(8, 25) * space.white_noise()
    return Volume(voxels.round().numpy(), site.grid.affine)
