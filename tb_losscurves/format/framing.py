"""TFRecord framing: length, checksum of the length, payload, checksum of the payload."""

import struct

from google_crc32c import value as crc32c

LENGTH = struct.Struct("<Q")
CHECKSUM = struct.Struct("<I")


def masked_crc(data: bytes) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = LENGTH.pack(len(payload))
    return b"".join((length, CHECKSUM.pack(masked_crc(length)), payload, CHECKSUM.pack(masked_crc(payload))))
