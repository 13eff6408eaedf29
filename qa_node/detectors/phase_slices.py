"""A breast's slices as the shipped image network takes them, and that network's features of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from qa_node.detectors.tiles.images import resampling_matrix
from qa_node.quality.artefacts import CELL_PIXELS, PIXEL_MM, SIZE_STEP, network_input
from qa_node.runtime.onnx import session

_ARTEFACTS = ("artefacts_of_subtraction", "artefacts", "artefacts")  # the network's output for each view


class PhaseSlices(NamedTuple):
    """Some slices of one breast. The network gives features for each cell of a slice.

    Attributes:
        images: (view, slice, row, column), from `network_images`. The views are the subtraction and, if the scan has
            them, the pre-contrast and the first post-contrast phase.
        inside: (slice, cell row, cell column). Whether each cell lies in the breast. At least one does.
        position: (slice, cell row, cell column, 3). Where each cell lies in its breast, from -1 to 1: towards the
            head, the back and the side. It is 0 if the anatomy is not known.
        affine: Places the cells in the patient, as that of a Volume does.
        across_slices: Whether the slices are reformatted.
    """

    images: np.ndarray
    inside: np.ndarray
    position: np.ndarray
    affine: np.ndarray
    across_slices: bool = False

    @property
    def is_pair(self) -> bool:
        """Whether it has both phases."""
        return len(self.images) > 1

    def outputs(self, network: bytes, device: str = "cpu") -> tuple[np.ndarray, np.ndarray]:
        """Runs the ONNX file with these bytes. Returns its features, and the probability of each `Artefact`.

        Both are (view, slice, cell row, cell column, channel).
        """
        run = session(network, device).run
        inputs = np.stack([self.images, np.full_like(self.images, self.across_slices)], axis=2, dtype=np.float32)
        views = [run(["features", name], {"inputs": view}) for name, view in zip(_ARTEFACTS, inputs, strict=False)]
        features, logits = (np.moveaxis(np.stack(each), 2, -1) for each in zip(*views, strict=True))
        return features, special.softmax(logits, axis=-1)


def network_images(phases: Sequence[np.ndarray], mask: np.ndarray) -> np.ndarray:
    """Returns `PhaseSlices.images` of a pair or of a lone subtraction. Each phase is (slice, row, column)."""
    views = [phases[1] - phases[0], *phases] if len(phases) == 2 else phases
    return np.stack([network_input(view, mask, across_slices=False)[:, 0] for view in views], dtype=np.float16)


def slices_without_anatomy(phases: Sequence[np.ndarray], pixel_mm: float) -> PhaseSlices:
    """As `features_of_slices` does, takes all of each slice for breast. Its mirror image fills the network's input."""
    step, matrices, in_view = PIXEL_MM / pixel_mm, [], []
    for count in phases[0].shape[1:]:
        pixels = SIZE_STEP * max(round(count / step / SIZE_STEP + 0.25), 1)
        offsets = (np.arange(pixels) - (pixels - 1) / 2) * step
        matrices.append(resampling_matrix(count, (count - 1) / 2 + offsets, step))
        in_view.append(np.abs(offsets.reshape(-1, CELL_PIXELS)).min(axis=1) <= max(count, step) / 2)
    resampled = [matrices[0] @ phase.astype(np.float32) @ matrices[1].T for phase in phases]
    inside = np.repeat(np.outer(*in_view)[None], len(phases[0]), axis=0)
    images = network_images(resampled, np.ones(resampled[0].shape, bool))
    return PhaseSlices(images, inside, np.zeros((*inside.shape, 3), np.float32), np.eye(4))
