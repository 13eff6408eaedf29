"""NIfTI, NRRD and MHA files."""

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
LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read_volume(path: Path) -> Volume:
    try:
        # ITK's NIfTI reader turns NaN into 0 without a word, and refuses slightly sheared grids.
        return _finite(_read_nifti(path) if _is_nifti(path) else _read_with_itk(path))
    except DamagedFileError as error:
        raise NotAssessable(Code.UNREADABLE, f"File {path.name} cannot be used: {error}.") from None
    except Exception as error:  # the libraries' messages hold the whole path
        raise NotAssessable(
            Code.UNREADABLE, f"File {path.name} is cut short or malformed ({type(error).__name__}). Copy it again."
        ) from None


def volume_of(array: np.ndarray, affine_ras: np.ndarray) -> Volume:
    """From an array and its affine, as nibabel holds them."""
    grid = _checked(array.shape, LPS_RAS @ affine_ras, 1)
    return _finite(Volume(array.reshape(grid.size).T, grid.affine))


def _finite(volume: Volume) -> Volume:
    if not np.isfinite(volume.voxels).all():
        raise DamagedFileError("it holds NaN or infinite values")
    return volume


def count_slices(path: Path) -> int:
    """From the header alone; 0 if it cannot be read."""
    try:
        return int((_nifti(path).shape if _is_nifti(path) else _itk_header(path).GetSize())[2])
    except Exception:  # `read_volume` names the cause
        return 0


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _nifti(path: Path) -> "nib.Nifti1Image":
    import nibabel as nib

    image = nib.load(path, mmap=False)
    assert isinstance(image, nib.Nifti1Image)
    return image


def _itk_header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _checked(size: tuple[int, ...], affine: np.ndarray, components: int) -> Grid:
    if len(size) < 3 or np.prod(size[3:]) * components != 1:
        shape = " x ".join(map(str, size))
        raise DamagedFileError(
            f"it has {shape} voxels of {components} values, not one 3D volume; save one file per phase"
        )
    grid = Grid(size[:3], affine)
    if cause := limits.grid_problem(grid.size, tuple(grid.spacing_mm)):
        raise DamagedFileError(cause)
    if not (np.isfinite(affine).all() and abs(np.linalg.det(grid.direction)) > 0.5):
        raise DamagedFileError("its orientation matrix does not describe three directions")
    return grid


def _read_nifti(path: Path) -> Volume:
    image = _nifti(path)
    to_mm = {"meter": 1000.0, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1.0)
    grid = _checked(image.shape, np.diag([to_mm, to_mm, to_mm, 1]) @ LPS_RAS @ image.affine, 1)
    return Volume(image.get_fdata(dtype=np.float32).reshape(grid.size, order="F").T, grid.affine)


def _read_with_itk(path: Path) -> Volume:
    reader = _itk_header(path)
    affine = np.eye(4)
    if (axes := reader.GetDimension()) >= 3:
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
    grid = _checked(reader.GetSize(), affine, reader.GetNumberOfComponents())
    return Volume(sitk.GetArrayFromImage(reader.Execute()).astype(np.float32).reshape(grid.size[::-1]), affine)


def write_nifti(volume: Volume, path: Path) -> None:
    """Whole numbers are stored in 16 bits where they fit, as ODELIA's are, and all else as float32. Nothing is lost."""
    import nibabel as nib

    voxels = volume.voxels.T
    low, high = voxels.min(), voxels.max()
    whole = next(
        (kind for kind in (np.int16, np.uint16) if np.iinfo(kind).min <= low <= high <= np.iinfo(kind).max), None
    )
    if whole and np.array_equal(stored := voxels.astype(whole), voxels):
        voxels = stored
    image = nib.Nifti1Image(voxels, LPS_RAS @ volume.affine)
    image.set_qform(image.affine, code="scanner")
    image.set_sform(image.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
