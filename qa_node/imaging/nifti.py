"""Read and write NIfTI files.

nibabel interprets the header. ITK is not used, because it silently turns NaN into 0 and refuses a slight shear. ISA-L
inflates and deflates the voxels, two to five times as fast as zlib. nibabel is imported late, since that takes time.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import numpy as np
from isal import igzip

from qa_node.imaging import limits
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.volume import LPS_RAS, Grid, Volume, VolumeHeader, checked_grid

if TYPE_CHECKING:
    from nibabel import Nifti1Header

_GZIP_SIGNATURE = b"\x1f\x8b"
_COMPRESSION_LEVEL = 2  # of ISA-L's 0 to 3, this one gives the smallest MR images
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # the codes of metres and micrometres
_SCANNER_CODE = 1  # of a qform or an sform that holds the scanner's own coordinates
# A registration moves the sform a little away from the qform. Past these limits, the two contradict each other.
_MAX_TURN_DEGREES = 20
_MAX_SHIFT_MM = 30
_MAX_SPACING_RATIO = 0.05


def read_header(path: Path) -> VolumeHeader:
    """Returns what a file's header says."""
    with _open(path) as file:
        header = _parse_header(file, path)
    affine, doubt = _affine(header)
    grid, volumes = checked_grid(header.get_data_shape(), affine)
    return VolumeHeader(grid, volumes, doubt, header["descrip"].item().decode("latin-1"))


def read_voxels(path: Path, only_slice: int | None = None) -> np.ndarray:
    """Returns all of a file's values, scaled as its header says, with the shape (volume, slice, row, column).

    With `only_slice`, it reads only that slice of the first volume.
    """
    with _open(path) as file:
        header = _parse_header(file, path)
        columns, rows, slices, *further = header.get_data_shape()
        counts = (math.prod(further), slices) if only_slice is None else (1, 1)
        voxels = np.empty((*counts, rows, columns), header.get_data_dtype())
        file.seek(_data_offset(header) + (only_slice or 0) * voxels.nbytes)
        if file.readinto(voxels.view(np.uint8).ravel()) < voxels.nbytes:  # type: ignore[attr-defined]
            raise DamagedFileError("it is cut short")
        file.read(1)  # at its end, a compressed file tests its checksum
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return voxels
    scaled = np.multiply(voxels, slope, dtype=np.float32)
    scaled += intercept
    return scaled


def write_nifti(volume: Volume, path: Path) -> None:
    """Writes a volume without loss: in 16 bits if its values are whole numbers that fit, and otherwise as float32."""
    import nibabel as nib

    voxels, header = _in_smallest_type(volume.voxels), nib.Nifti1Header()
    header.set_data_dtype(voxels.dtype)
    header.set_data_shape(volume.grid.size)
    header.set_qform(LPS_RAS @ volume.affine, code="scanner")
    header.set_sform(LPS_RAS @ volume.affine, code="scanner")
    header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as plain:
        # Without a name and a time in the gzip header, the same volume always gives the same bytes.
        is_compressed = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", _COMPRESSION_LEVEL, plain, mtime=0) if is_compressed else plain as file:
            header.write_to(file)
            for image in voxels:  # slice by slice, so that no second copy of the volume is made
                file.write(image.tobytes())


def _in_smallest_type(voxels: np.ndarray) -> np.ndarray:
    """Works slice by slice, which stays in the processor's cache. A value that does not fit comes out changed."""
    for integer_type in (np.int16, np.uint16):
        integers = np.empty(voxels.shape, integer_type)
        for image, target in zip(voxels, integers, strict=True):
            with np.errstate(invalid="ignore"):
                target[:] = image
            if not np.array_equal(target, image):
                break
        else:
            return integers
    return voxels


def _open(path: Path) -> IO[bytes]:
    """Goes by the content and not by the name, since browsers unpack a download and leave its name as it was."""
    with path.open("rb") as file:
        is_compressed = file.read(2) == _GZIP_SIGNATURE
    return cast(IO[bytes], igzip.open(path) if is_compressed else path.open("rb"))


def _parse_header(file: IO[bytes], path: Path) -> "Nifti1Header":
    """Parses a NIfTI-1 or NIfTI-2 header, and checks the size of the data that it announces."""
    import nibabel as nib

    block = file.read(nib.Nifti2Header.sizeof_hdr)
    kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(block) else nib.Nifti1Header
    header = kind(block[: kind.sizeof_hdr])
    shape, value_type = header.get_data_shape(), header.get_data_dtype()
    checked_grid(shape, np.diag([0.1, 0.1, 0.1, 1]))  # its size alone, before any memory is taken
    if value_type.kind not in "iuf":
        raise DamagedFileError("its voxels are colours or complex numbers")
    needed_bytes, file_bytes = _data_offset(header) + math.prod(shape) * value_type.itemsize, path.stat().st_size
    if needed_bytes > file_bytes and not isinstance(file, igzip.IGzipFile):
        raise DamagedFileError("it is cut short")
    limits.check_inflation(file_bytes, needed_bytes)
    return header


def _data_offset(header: "Nifti1Header") -> int:
    return max(header.get_data_offset(), header.single_vox_offset)


def _affine(header: "Nifti1Header") -> tuple[np.ndarray, str | None]:
    """Returns the LPS affine in millimetres, and the reason not to trust it, or None.

    A header can state its geometry twice, as qform and as sform, and programs differ in which one they read.
    """
    to_mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    to_lps_mm = np.diag([to_mm, to_mm, to_mm, 1]) @ LPS_RAS
    sform, sform_code = header.get_sform(coded=True)
    qform = None
    with suppress(ValueError):  # its quaternion describes no rotation
        qform, _ = header.get_qform(coded=True)
    if sform is None and qform is None:
        return to_lps_mm @ header.get_base_affine(), "The file states no orientation: it has no qform and no sform."
    if sform is None:
        return to_lps_mm @ qform, None
    shape = header.get_data_shape()[:3]
    by_sform = Grid(shape, to_lps_mm @ sform)
    if qform is not None and not _agree(by_sform, Grid(shape, to_lps_mm @ qform)):
        only_qform_is_scanners = header["qform_code"] == _SCANNER_CODE and sform_code != _SCANNER_CODE
        affine = to_lps_mm @ qform if only_qform_is_scanners else by_sform.affine
        return affine, "The file's qform and sform give different orientations, positions or voxel sizes."
    pixdim = np.array(header.get_zooms()[:3])
    if (pixdim != 1).any() and not np.allclose(pixdim * to_mm, by_sform.spacing_mm, rtol=_MAX_SPACING_RATIO):
        return by_sform.affine, "The file's pixdim and sform give different voxel sizes."
    return by_sform.affine, None


def _agree(a: Grid, b: Grid) -> bool:
    if not np.allclose(a.spacing_mm, b.spacing_mm, rtol=_MAX_SPACING_RATIO):
        return False
    cosines = (a.direction * b.direction).sum(axis=0)
    shift_mm = np.linalg.norm(a.centre_mm - b.centre_mm)
    return bool(cosines.min() > math.cos(math.radians(_MAX_TURN_DEGREES)) and shift_mm < _MAX_SHIFT_MM)
