"""The SOP classes and transfer syntaxes of the node's presentation contexts."""

import struct

from pydicom import uid
from pydicom.pixels import get_decoder

from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID

VERIFICATION = "1.2.840.10008.1.1"
FIND, MOVE = "1.2.840.10008.5.1.4.1.2.2.1", "1.2.840.10008.5.1.4.1.2.2.2"  # study root

# Explicit VR comes first, since implicit VR loses the types of private tags. Lossy syntaxes come last.
_LOSSLESS = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]
_LOSSY = [uid.JPEG2000, uid.JPEGLSNearLossless]
MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)


def transfer_syntaxes(sop_class: str) -> list[str]:
    """Returns the transfer syntaxes that the node accepts for a storage class, the preferred one first.

    For MR, these are the ones that this installation can decode, so that the sender converts any other. Objects of
    other classes are never decoded, so every standard syntax is accepted.
    """
    if sop_class in MR_CLASSES:
        return [syntax for syntax in _LOSSLESS + _LOSSY if get_decoder(syntax).is_available]
    return list(dict.fromkeys(_LOSSLESS + uid.AllTransferSyntaxes))


def file_header(sop_class: str, sop_uid: str, syntax: str) -> bytes:
    """Returns the preamble and file meta information that turn a received data set into a DICOM file.

    It is packed here because pydicom needs a millisecond for it, as long as the rest of a C-STORE.
    """
    elements = b"\2\0\1\0OB\0\0\2\0\0\0\0\1"  # (0002,0001) File Meta Information Version
    for number, text in ((0x02, sop_class), (0x03, sop_uid), (0x10, syntax), (0x12, IMPLEMENTATION_CLASS_UID)):
        value = text.encode("ascii", "replace") + b"\0" * (len(text) % 2)
        elements += struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(elements)) + elements
