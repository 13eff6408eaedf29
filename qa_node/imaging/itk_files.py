"""Read NRRD and MHA files with ITK."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from qa_node.imaging import limits
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.volume import VolumeHeader, checked_grid

_IMAGE_IO = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO"}
_ANATOMICAL_SPACES = ("left-", "right-")  # as in "left-posterior-superior"


def read_header(path: Path) -> VolumeHeader:
    """Returns what a file's header says."""
    with _reader(path) as reader:
        axes, values_per_voxel = reader.GetDimension(), reader.GetNumberOfComponents()
        affine = np.eye(4)
        if axes >= 3:
            affine[:3, :3] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
            affine[:3, 3] = reader.GetOrigin()[:3]
        # 3D Slicer stores the phases of a sequence as the components of each voxel.
        shape = reader.GetSize() if values_per_voxel == 1 else (*reader.GetSize(), values_per_voxel)
        grid, volumes = checked_grid(shape if axes >= 3 else reader.GetSize(), affine)
        bytes_per_value = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        limits.check_inflation(path.stat().st_size, math.prod(shape) * bytes_per_value)
        return VolumeHeader(grid, volumes, _geometry_doubt(reader))


def read_voxels(path: Path) -> np.ndarray:
    """Returns all of a file's values, with the shape (volume, slice, row, column)."""
    with _reader(path) as reader:
        image = reader.Execute()
    voxels = sitk.GetArrayFromImage(image)
    if np.iscomplexobj(voxels):
        raise DamagedFileError("its voxels are complex numbers")
    if image.GetNumberOfComponentsPerPixel() > 1:
        voxels = np.moveaxis(voxels, -1, 0)
    return voxels.reshape(-1, *voxels.shape[-3:])


def read_metadata(path: Path) -> dict[str, str]:
    """Returns the keys and values of a file's header, such as the names that 3D Slicer gives to segments."""
    with _reader(path) as reader:
        return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def _geometry_doubt(reader: sitk.ImageFileReader) -> str | None:
    if reader.GetImageIO() != _IMAGE_IO[".nrrd"] or reader.GetDimension() > 3:  # no anatomical space has four axes
        return None
    space = reader.GetMetaData("NRRD_space") if reader.HasMetaDataKey("NRRD_space") else ""
    return None if space.startswith(_ANATOMICAL_SPACES) else "The file does not say where left and right are."


@contextmanager
def _reader(path: Path) -> Iterator[sitk.ImageFileReader]:
    """Gives a reader that has read the header."""
    path.open("rb").close()  # ITK would report a fault of the disk as a malformed file
    with _ascii_path(path) as name:
        reader = sitk.ImageFileReader()
        reader.SetImageIO(_IMAGE_IO[path.suffix.lower()])  # by itself, ITK knows the endings only in lower case
        reader.SetFileName(name)
        reader.ReadImageInformation()
        yield reader


@contextmanager
def _ascii_path(path: Path) -> Iterator[str]:
    """Gives an ASCII path to the file. ITK aborts on a name that is not UTF-8, and misreads others on Windows."""
    if str(path).isascii():
        yield str(path)
        return
    with tempfile.TemporaryDirectory(prefix="qa-node-") as folder:
        alias = Path(folder, "volume" + path.suffix.lower())
        try:
            alias.symlink_to(path.absolute())
        except OSError:  # on Windows, making a link needs a privilege
            shutil.copyfile(path, alias)
        yield str(alias)
