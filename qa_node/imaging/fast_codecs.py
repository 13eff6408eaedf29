"""A plugin for pydicom that decodes grey-scale frames with imagecodecs.

It is faster than pydicom's own plugins, and releases the GIL, so two phases are decoded at the same time. pydicom still
corrects the sign and drops unused bits. It asks a plugin for `is_available` and `DECODER_DEPENDENCIES`.
"""

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "imagecodecs"
_END_MARKER = b"\xff\xd9"  # of all three kinds of JPEG
_FUNCTIONS = {
    uid.RLELossless: "dicomrle_decode",
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"
    ),
}
DECODER_DEPENDENCIES = dict.fromkeys(_FUNCTIONS, (NAME,))


def is_available(syntax: str) -> bool:
    """Returns whether the plugin decodes this transfer syntax."""
    return syntax in _FUNCTIONS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytearray:
    """Returns a frame's pixels. Raises an error if the stream is damaged, or does not fit the header."""
    import imagecodecs

    decode, shape = getattr(imagecodecs, _FUNCTIONS[runner.transfer_syntax]), (runner.rows, runner.columns)
    stored_type = np.dtype(f"<u{runner.bits_allocated // 8}")
    out = bytearray(runner.rows * runner.columns * stored_type.itemsize)  # a stream that claims more is refused
    if runner.transfer_syntax == uid.RLELossless:
        return decode(encoded, stored_type, out=out)
    if not encoded.rstrip(b"\0\xff").endswith(_END_MARKER):  # libjpeg would make up the rest of the image
        raise ValueError("the stream is cut short")
    pixels = decode(encoded, out=out)
    if pixels.shape != shape:
        raise ValueError("the stream and the header give different sizes")
    return bytearray(pixels.astype(stored_type, copy=False))  # `Dataset.decompress` corrects the sign in place


for _syntax in _FUNCTIONS:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode_frame"))
