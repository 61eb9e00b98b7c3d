"""Decoding the commonest events, those that hold one float32 scalar, a whole block at a time.

Parsing each with protobuf costs several times as much. Only this exact wire layout is taken, and every
other record is left to protobuf:

    09 <wall time>  [10 <step>]  2A <size>  0A <size>  0A <size> <tag>  15 <value>
                                                             or, from Keras,  42 <a float tensor of rank 0>
"""

from typing import NamedTuple

import numpy as np

from tb_losscurves.reading.event_records import RecordBlock, at_every_byte

POINT = np.dtype([("step", "<i8"), ("value", "<f8"), ("wall_time", "<f8")])

_LONGEST_STEP = 8
_PADDING = bytes(320)  # Lets a record that has another layout be probed past its end.
_TENSOR_AS_BYTES, _TENSOR_AS_FLOATS = np.frombuffer(bytes.fromhex("420a080112002204 420a080112002a04"), "<u8")


class PlainScalars(NamedTuple):
    taken: np.ndarray  # one flag for each record of the block
    tags: list[bytes]
    points: np.ndarray


def no_scalars(block: RecordBlock) -> PlainScalars:
    return PlainScalars(np.zeros(len(block.starts), bool), [], np.empty(0, POINT))


def plain_scalars(block: RecordBlock) -> PlainScalars:
    data = block.data + _PADDING
    byte = np.frombuffer(data, np.uint8)
    start, end = np.array(block.starts, np.int64), np.array(block.ends, np.int64)

    step, summary = _steps(byte, start + 9)
    size = end - summary
    after_tag = summary + 6 + byte[summary + 5]
    is_simple = (byte[after_tag] == 0x15) & (after_tag + 5 == end)
    opening = at_every_byte(data, "<u8")[after_tag]
    is_tensor = ((opening == _TENSOR_AS_BYTES) | (opening == _TENSOR_AS_FLOATS)) & (after_tag + 12 <= end)
    taken = (
        (byte[start] == 0x09)
        & (size < 130)  # Each size then fits one byte.
        & (byte[summary] == 0x2A)
        & (byte[summary + 1] == size - 2)
        & (byte[summary + 2] == 0x0A)
        & (byte[summary + 3] == size - 4)
        & (byte[summary + 4] == 0x0A)
        & (is_simple | is_tensor)
    )

    after_tag = after_tag[taken]
    points = np.empty(len(after_tag), POINT)
    points["step"] = step[taken]
    points["wall_time"] = at_every_byte(data, "<f8")[start[taken] + 1]
    with np.errstate(invalid="ignore"):  # A signalling NaN is still a NaN.
        points["value"] = at_every_byte(data, "<f4")[after_tag + np.where(is_simple[taken], 1, 8)]
    tag_bounds = zip((summary[taken] + 6).tolist(), after_tag.tolist(), strict=True)
    return PlainScalars(taken, [data[first:last] for first, last in tag_bounds], points)


def _steps(byte: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each step, and where the next field begins. A step of 0 is absent from the record."""
    step = np.zeros(len(position), np.int64)
    continues = byte[position] == 0x10
    position = position + continues
    for shift in range(0, 7 * _LONGEST_STEP, 7):
        if not continues.any():
            break
        digit = byte[position].astype(np.int64) * continues
        step |= (digit & 0x7F) << shift
        position += continues
        continues = digit > 0x7F
    # A longer step is sent back to its own last digit, where no summary can begin.
    return step, position - continues
