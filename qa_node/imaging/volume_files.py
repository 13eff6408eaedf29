"""Read NIfTI, NRRD and MHA files, with three or four dimensions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from qa_node.imaging import itk_files, nifti
from qa_node.imaging.nifti import write_nifti
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.volume import LPS_RAS, Volume, VolumeHeader, checked_grid
from qa_node.taxonomy import Code, NotAssessable

__all__ = ["LPS_RAS", "SUFFIX", "VolumeFile", "read_volume", "stem_of", "volume_of", "write_nifti"]

SUFFIX = re.compile(r"\.(nii(\.gz)?|nrrd|mha)$", re.IGNORECASE)


@dataclass(frozen=True)
class VolumeFile:
    """A volume file, which is opened when it is first needed. Reading a damaged one raises NotAssessable."""

    path: Path

    @cached_property
    def header(self) -> VolumeHeader:
        """What its header says."""
        with self._reporting_damage():
            return nifti.read_header(self.path) if self._is_nifti else itk_files.read_header(self.path)

    @property
    def readable_header(self) -> VolumeHeader | None:
        """Its header, or None if that cannot be read. Reading the voxels then raises the cause."""
        try:
            return self.header
        except (NotAssessable, OSError):
            return None

    @property
    def volumes(self) -> int:
        """How many 3D volumes it holds; 1 if its header cannot be read."""
        return self.readable_header.volumes if self.readable_header else 1

    def read(self, index: int = 0, *, finite: bool = True) -> Volume:
        """Returns one of its volumes, as float32. With `finite`, it must hold no NaN and no infinite value."""
        header = self.header
        with self._reporting_damage():
            stored = (self._all_volumes if header.volumes > 1 else self._read_voxels())[index]
            return Volume(_as_finite_float32(stored) if finite else np.asarray(stored, np.float32), header.grid.affine)

    def finite(self, volume: Volume) -> Volume:
        """Returns a volume that came from this file. Raises NotAssessable if it holds NaN or an infinite value."""
        with self._reporting_damage():
            return volume.with_voxels(_as_finite_float32(volume.voxels))

    def middle_slice(self) -> np.ndarray:
        """Returns the middle slice of its first volume, as float32. A NIfTI file is read only up to there."""
        middle = self.header.grid.size[2] // 2
        with self._reporting_damage():
            stored = nifti.read_voxels(self.path, middle)[0, 0] if self._is_nifti else self._read_voxels()[0, middle]
            return stored.astype(np.float32)

    @cached_property
    def _all_volumes(self) -> np.ndarray:
        """A compressed file can only be read from its start, so a 4D file is read once and kept."""
        return self._read_voxels()

    def _read_voxels(self) -> np.ndarray:
        return nifti.read_voxels(self.path) if self._is_nifti else itk_files.read_voxels(self.path)

    @property
    def _is_nifti(self) -> bool:
        return self.path.suffix.lower() in (".nii", ".gz")

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            with blaming_the_file("it is cut short or malformed"):
                yield
        except DamagedFileError as error:
            raise NotAssessable(Code.UNREADABLE, f"File {self.path.name} cannot be used: {error}.") from None


def stem_of(path: Path) -> str:
    """Returns a volume file's name without its ending."""
    return SUFFIX.sub("", path.name)


def read_volume(path: Path) -> Volume:
    """Returns the volume in a file; of a 4D file, the first. Raises NotAssessable."""
    return VolumeFile(path).read()


def volume_of(array: np.ndarray, affine_ras: np.ndarray) -> Volume:
    """Returns a volume from an (x, y, z) array and its RAS affine, as nibabel holds them. Raises DamagedFileError."""
    grid, volumes = checked_grid(array.shape, LPS_RAS @ affine_ras)
    if volumes > 1:
        raise DamagedFileError(f"it holds {volumes} volumes, and not one 3D volume")
    return Volume(_as_finite_float32(array.reshape(grid.size).T), grid.affine)


def _as_finite_float32(stored: np.ndarray) -> np.ndarray:
    voxels = stored.astype(np.float32, copy=False)
    if stored.dtype.kind == "f" and not np.isfinite(voxels).all():
        raise DamagedFileError("it holds NaN or infinite values")
    return voxels
