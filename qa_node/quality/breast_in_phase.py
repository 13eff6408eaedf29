"""One breast in one phase, and how it has moved since the first."""

import numpy as np
from scipy import ndimage

from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, Phase
from qa_node.quality.registration import Displacement


class BreastInPhase:
    """A breast in one phase. The arrays cover the breast's `box`."""

    def __init__(self, scan: PreparedScan, breast: BreastRegion, phase: Phase) -> None:
        self.scan, self.breast, self.phase = scan, breast, phase
        self._registered: Displacement | None = None
        self._displacement: np.ndarray | None = None

    @property
    def image(self) -> np.ndarray:
        return self.phase.image[self.breast.box]

    @property
    def pre(self) -> np.ndarray:
        return self.scan.first.image[self.breast.box]

    @property
    def registered(self) -> Displacement:
        """How the breast has moved since the pre-contrast phase."""
        # In Python 3.11, `cached_property` has one lock for all instances, and the phases could not run side by side.
        if self._registered is None:
            self._registered = self.breast.registration.register(self.image)
        return self._registered

    @property
    def displacement(self) -> np.ndarray:
        """The field (3, z, y, x) in voxels since the pre-contrast phase."""
        if self._displacement is None:
            self._displacement = self.registered.at_voxels(self.image.shape)
        return self._displacement

    def aligned(self, where: np.ndarray, at_most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values of the pre-contrast phase at the voxels `where`, and those of the same tissue here."""
        flat = np.flatnonzero(where)
        voxels = np.unravel_index(flat[:: flat.size // at_most + 1] if at_most else flat, where.shape)
        places = np.array(voxels) + [component[voxels] for component in self.displacement]
        return self.pre[voxels], ndimage.map_coordinates(self.image, places, order=1, mode="nearest")
