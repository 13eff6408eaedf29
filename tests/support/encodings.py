"""Write instances in any transfer syntax, under shuffled names."""

import gdcm
import numpy as np
import pydicom
from pydicom import uid

SYNTAXES = {
    "implicit": uid.ImplicitVRLittleEndian,
    "explicit": uid.ExplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "rle": uid.RLELossless,
    "jpeg-lossless": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000Lossless,
}


def _jpeg_lossless(dataset, path):
    """pydicom cannot encode it. Only the pixels are taken from GDCM, which rewrites geometry."""
    dataset.save_as(path, enforce_file_format=True)
    reader, change, writer = gdcm.PixmapReader(), gdcm.ImageChangeTransferSyntax(), gdcm.PixmapWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetPixmap())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetPixmap(change.GetOutputAsPixmap())
    assert writer.Write()
    dataset["PixelData"] = pydicom.dcmread(path)["PixelData"]


def write(datasets, folder, encoding="explicit", seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    syntax = SYNTAXES[encoding]
    for dataset, name in zip(datasets, np.random.default_rng(seed).permutation(len(datasets)), strict=True):
        path = folder / f"IM{name}"
        if encoding == "jpeg-lossless":
            _jpeg_lossless(dataset, path)
        elif syntax.is_compressed and min(dataset.Rows, dataset.Columns) < 32:  # too small for the JPEG 2000 encoder
            dataset.compress(uid.RLELossless, generate_instance_uid=False)
        elif syntax.is_compressed:
            dataset.compress(syntax, generate_instance_uid=False)
        elif encoding == "big-endian":
            dataset.PixelData = np.frombuffer(dataset.PixelData, "<u2").astype(">u2").tobytes()
        if not dataset.file_meta.TransferSyntaxUID.is_compressed:
            dataset.file_meta.TransferSyntaxUID = syntax
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return folder
