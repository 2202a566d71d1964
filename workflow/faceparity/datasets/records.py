"""The records of an MXNet RecordIO file."""

import struct
from typing import BinaryIO

MAGIC = struct.pack("<I", 0xCED7230A)
LENGTH_BITS = 29
WHOLE, LAST_PART = 0, 3
HEADER = struct.Struct("<IfQQ")


def read_record(stream: BinaryIO, offset: int) -> tuple[tuple[float, ...], bytes]:
    """A record's labels and image. Where a payload holds the magic number, it is split there."""
    stream.seek(offset)
    parts = []
    while True:
        magic, word = struct.unpack("<4sI", stream.read(8))
        kind, length = divmod(word, 1 << LENGTH_BITS)
        if magic != MAGIC or len(part := stream.read(length)) < length:
            raise ValueError(f"no whole record at byte {offset}")
        parts.append(part)
        if kind in (WHOLE, LAST_PART):
            break
    payload = MAGIC.join(parts)
    count, label, _, _ = HEADER.unpack_from(payload)
    labels = struct.unpack_from(f"<{count}f", payload, HEADER.size) if count else (label,)
    return labels, payload[HEADER.size + 4 * count :]
