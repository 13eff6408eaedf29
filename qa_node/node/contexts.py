"""The SOP classes and transfer syntaxes of the node's presentation contexts."""

from pydicom import uid
from pydicom.pixels import get_decoder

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
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]
_LOSSY = [uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless]
_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."  # of the classes that are newer than pydicom's dictionary, too
MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)


def transfer_syntaxes(sop_class: str) -> list[str]:
    """Returns the transfer syntaxes that the node accepts for a storage class, the preferred one first.

    For MR, these are the ones that this installation can decode, so that the sender converts any other. Objects of
    other classes are never decoded, so every standard syntax is accepted.
    """
    if sop_class in MR_CLASSES:
        return [syntax for syntax in _LOSSLESS + _LOSSY if get_decoder(syntax).is_available]
    return list(dict.fromkeys(_LOSSLESS + uid.AllTransferSyntaxes))


def is_storage_class(sop_class: uid.UID) -> bool:
    """Returns whether objects of this class are sent by C-STORE. A private class is taken to be one."""
    is_named_so = sop_class.type == "SOP Class" and "Storage" in sop_class.name and "Commitment" not in sop_class.name
    is_newer = not sop_class.type and sop_class.startswith(_STORAGE_ROOT)
    return sop_class.is_private or is_named_so or is_newer
