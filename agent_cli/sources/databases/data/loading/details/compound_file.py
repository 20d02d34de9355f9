"""Takes a stream out of the container of an .xls file, as [MS-CFB] describes it."""

import struct
from collections.abc import Collection, Sequence

_LAST_SECTOR = 0xFFFFFFFA
_ENTRY_BYTES = 128
_MINI_SECTOR_BYTES = 64
_MINI_STREAM_BYTES = 4096
_STREAM = 2


def read_stream(data: bytes, names: Sequence[str]) -> bytes:
    """The stream with the first of these names that the file has. Raises LookupError."""
    size = 1 << struct.unpack_from("<H", data, 30)[0]
    directory_start, _, _, mini_start, _, more, more_count = struct.unpack_from("<7I", data, 48)
    sectors = memoryview(data)[size:]
    of_table = _numbers(data[76:512])
    for _ in range(min(more_count, len(data) // size)):
        *listed, more = _numbers(sectors[more * size : (more + 1) * size])
        of_table += listed
    table = _numbers(_joined(sectors, size, [n for n in of_table if n <= _LAST_SECTOR]))

    def stream(start: int) -> bytes:
        return _joined(sectors, size, _chain(table, start))

    directory = stream(directory_start)
    places: dict[str, tuple[int, int]] = {}
    for at in range(0, len(directory) - _ENTRY_BYTES + 1, _ENTRY_BYTES):
        name = directory[at : at + 64].decode("utf-16-le", "replace").partition("\0")[0]
        if directory[at + 66] == _STREAM:
            places.setdefault(name.lower(), struct.unpack_from("<2I", directory, at + 116))
    start, length = places[min(names, key=lambda name: name not in places)]
    if length >= _MINI_STREAM_BYTES:
        return stream(start)[:length]
    small = memoryview(stream(struct.unpack_from("<I", directory, 116)[0]))
    return _joined(small, _MINI_SECTOR_BYTES, _chain(_numbers(stream(mini_start)), start))[:length]


def _numbers(data: bytes | memoryview) -> list[int]:
    return list(struct.unpack_from(f"<{len(data) // 4}I", data))


def _chain(table: list[int], sector: int) -> Collection[int]:
    chain: dict[int, None] = {}
    while sector < len(table) and sector not in chain:
        chain[sector] = None
        sector = table[sector]
    return chain


def _joined(sectors: memoryview, size: int, numbers: Collection[int]) -> bytes:
    return b"".join(sectors[number * size : (number + 1) * size] for number in numbers)
