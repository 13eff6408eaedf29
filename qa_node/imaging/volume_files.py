"""Read NIfTI, NRRD and MHA files, and write NIfTI files."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from qa_node.imaging import limits
from qa_node.imaging.part10 import DamagedFileError
from qa_node.imaging.volume import Grid, Volume
from qa_node.taxonomy import Code, NotAssessable

if TYPE_CHECKING:
    import nibabel as nib

SUFFIX = re.compile(r"\.(nii(\.gz)?|nrrd|mha)$", re.IGNORECASE)
LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns an LPS affine into a RAS affine, and back
_MM_PER_NIFTI_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_volume(path: Path) -> Volume:
    """Returns the 3D volume in a file. Raises NotAssessable."""
    try:
        # NIfTI is read with nibabel: ITK silently turns NaN into 0, and refuses grids with a slight shear.
        return _checked_values(_read_nifti(path) if _is_nifti(path) else _read_with_itk(path))
    except DamagedFileError as error:
        raise NotAssessable(Code.UNREADABLE, f"File {path.name} cannot be used: {error}.") from None
    except Exception as error:  # the libraries' messages hold the whole path, so only the kind of error is shown
        message = f"File {path.name} is cut short or malformed ({type(error).__name__}). Copy it again."
        raise NotAssessable(Code.UNREADABLE, message) from None


def volume_of(array: np.ndarray, affine_ras: np.ndarray) -> Volume:
    """Returns a volume from an (x, y, z) array and its RAS affine, as nibabel holds them. Raises DamagedFileError."""
    grid = _checked_grid(array.shape, LPS_RAS @ affine_ras)
    return _checked_values(Volume(array.reshape(grid.size).T, grid.affine))


def count_slices(path: Path) -> int:
    """Returns the number of slices that a file's header states, or 0 if it cannot be read."""
    try:
        size = _open_nifti(path).shape if _is_nifti(path) else _open_with_itk(path).GetSize()
        return int(size[2])
    except Exception:  # `read_volume` will name the cause
        return 0


def write_nifti(volume: Volume, path: Path) -> None:
    """Writes a volume without loss: in 16 bits if its values are whole numbers that fit, and otherwise as float32."""
    import nibabel as nib

    image = nib.Nifti1Image(_in_smallest_type(volume.voxels.T), LPS_RAS @ volume.affine)
    image.set_qform(image.affine, code="scanner")
    image.set_sform(image.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)


def _in_smallest_type(voxels: np.ndarray) -> np.ndarray:
    low, high = voxels.min(), voxels.max()
    for integer_type in (np.int16, np.uint16):
        if np.iinfo(integer_type).min <= low and high <= np.iinfo(integer_type).max:
            integers = voxels.astype(integer_type)
            return integers if np.array_equal(integers, voxels) else voxels
    return voxels


def _checked_values(volume: Volume) -> Volume:
    if not np.isfinite(volume.voxels).all():
        raise DamagedFileError("it holds NaN or infinite values")
    return volume


def _checked_grid(size: tuple[int, ...], affine: np.ndarray, values_per_voxel: int = 1) -> Grid:
    """Returns the grid of a file with this size and LPS affine. Raises DamagedFileError if it is no 3D scan."""
    if len(size) < 3 or np.prod(size[3:]) * values_per_voxel != 1:
        shape = " x ".join(map(str, size))
        raise DamagedFileError(
            f"it has {shape} voxels of {values_per_voxel} values, not one 3D volume; save one file per phase"
        )
    grid = Grid(size[:3], affine)
    if cause := limits.grid_problem(grid.size, tuple(grid.spacing_mm)):
        raise DamagedFileError(cause)
    if not (np.isfinite(affine).all() and abs(np.linalg.det(grid.direction)) > 0.5):
        raise DamagedFileError("its orientation matrix does not describe three directions")
    return grid


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _open_nifti(path: Path) -> "nib.Nifti1Image":
    import nibabel as nib

    image = nib.load(path, mmap=False)
    assert isinstance(image, nib.Nifti1Image)
    return image


def _read_nifti(path: Path) -> Volume:
    image = _open_nifti(path)
    length_unit, _ = image.header.get_xyzt_units()
    to_mm = _MM_PER_NIFTI_UNIT.get(length_unit, 1.0)
    grid = _checked_grid(image.shape, np.diag([to_mm, to_mm, to_mm, 1]) @ LPS_RAS @ image.affine)
    return Volume(image.get_fdata(dtype=np.float32).reshape(grid.size, order="F").T, grid.affine)


def _open_with_itk(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _read_with_itk(path: Path) -> Volume:
    reader = _open_with_itk(path)
    affine, axes = np.eye(4), reader.GetDimension()
    if axes >= 3:
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
    grid = _checked_grid(reader.GetSize(), affine, reader.GetNumberOfComponents())
    return Volume(sitk.GetArrayFromImage(reader.Execute()).astype(np.float32).reshape(grid.size[::-1]), affine)
