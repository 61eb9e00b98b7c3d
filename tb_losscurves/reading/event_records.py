"""Splitting an event file into checksummed records, stepping over damage."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from google_crc32c import value as crc32c

from tb_losscurves.format.framing import CHECKSUM, LENGTH, masked_crc

MAX_RECORD_BYTES = 256 * 2**20
BLOCK_BYTES = 2**20
HEADER_BYTES = LENGTH.size + CHECKSUM.size

_CRC_OFFSET = np.uint32(masked_crc(b""))  # what masking adds, since the CRC of nothing is 0
# The zero upper half of a length, followed by its checksum.
_HEADER_MIDDLE = re.compile(rb"\0\0\0\0(?!\0\0\0\0)")


@dataclass
class RecordBlock:
    """Whole records from a stretch of a file. Record i's payload is `data[starts[i]:ends[i]]`."""

    data: bytes
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    consumed: int = 0
    damaged_bytes: int = 0
    oversized: int = 0
    needs: int = 0  # how much to read for the record that the block cut short


def read_blocks(
    read: Callable[[int, int], bytes], offset: int, size: int, block_bytes: int = BLOCK_BYTES
) -> Iterator[RecordBlock]:
    """The records from `offset` to `size`, up to an unfinished one. `read` takes a start and an end."""
    wanted = block_bytes
    while size - offset >= HEADER_BYTES:
        block = _split(read(offset, min(size, offset + wanted)), size - offset)
        if not block.consumed and block.needs <= wanted:
            return
        yield block
        offset += block.consumed
        wanted = max(block_bytes, block.needs)


def _split(data: bytes, left_in_file: int) -> RecordBlock:
    block = _intact_opening(data)
    available, position = len(data), block.consumed
    while (start := position + HEADER_BYTES) <= available:
        length = _checked_length(data[position:start])
        if length is not None:
            end = start + length
            following = end + 4
            if following <= available:
                if masked_crc(data[start:end]) == CHECKSUM.unpack_from(data, end)[0]:
                    block.starts.append(start)
                    block.ends.append(end)
                    position = following
                    continue
            elif length > MAX_RECORD_BYTES:
                block.oversized += 1
                position = following if following <= left_in_file else start
                continue
            elif available < left_in_file:
                block.needs = following - position
                break
            elif _next_header(data, start) is None:
                break  # Still being written, as far as anyone can tell.
        # A torn record is shorter than it claims, so its length can't be used to find the next.
        resume = _next_header(data, position + 1) or available - HEADER_BYTES + 1
        block.damaged_bytes += resume - position
        position = resume
    block.consumed = position
    return block


def _intact_opening(data: bytes) -> RecordBlock:
    """The records up to the first doubtful one, which is nearly always all of them, checked together."""
    starts, ends = [], []
    known_lengths: dict[bytes, int] = {}
    start, last_end = HEADER_BYTES, len(data) - CHECKSUM.size
    while True:
        header = data[start - HEADER_BYTES : start]
        length = known_lengths.get(header) or _checked_length(header)
        if length is None or (end := start + length) > last_end:
            break
        known_lengths[header] = length
        starts.append(start)
        ends.append(end)
        start = end + 16
    if not starts:
        return RecordBlock(data)
    sums = np.array([crc32c(data[start:end]) for start, end in zip(starts, ends, strict=True)], np.uint32)
    intact = (sums >> 15 | sums << 17) + _CRC_OFFSET == at_every_byte(data, "<u4")[ends]
    count = len(starts) if intact.all() else int(intact.argmin())
    return RecordBlock(data, starts[:count], ends[:count], ends[count - 1] + CHECKSUM.size if count else 0)


def at_every_byte(data: bytes, dtype: str) -> np.ndarray:
    """A view whose item i is the number that begins at byte i."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


def _checked_length(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES or masked_crc(header[:8]) != CHECKSUM.unpack_from(header, 8)[0]:
        return None
    return LENGTH.unpack_from(header)[0]


def _next_header(data: bytes, position: int) -> int | None:
    while match := _HEADER_MIDDLE.search(data, position + 4):
        position = match.start() - 4
        if _checked_length(data[position : position + HEADER_BYTES]) is not None:
            return position
        position += 1
    return None
