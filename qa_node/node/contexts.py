"""What the node offers in an association."""

from pydicom import uid
from pydicom.pixels import get_decoder

IMPLEMENTATION_CLASS_UID = "2.25.201743816593807364155213849920712467301"
VERIFICATION = "1.2.840.10008.1.1"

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
    """For MR, only what this installation can decode, so that the sender converts the rest. Others are not decoded."""
    if sop_class in MR_CLASSES:
        return [syntax for syntax in _LOSSLESS + _LOSSY if get_decoder(syntax).is_available]
    return list(dict.fromkeys(_LOSSLESS + uid.AllTransferSyntaxes))
