"""Makes a fleet to measure with: copies of one whole log, each under a run id of its own.

    python3 multiply.py LOG COPIES FOLDER

Plain copies would count once. It needs the zstandard package.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import zstandard

# From sprofile-format/SPEC.md.
MARKER, MARKER_BYTES = bytes.fromhex("5B2A4D18"), 35


def pieces(log: bytes) -> Iterator[bytes]:
    """Yields each marker, and each chunk's content."""
    while log:
        if log.startswith(MARKER):
            yield log[:MARKER_BYTES]
            log = log[MARKER_BYTES:]
        else:
            stream = zstandard.ZstdDecompressor().decompressobj()
            yield stream.decompress(log)
            log = stream.unused_data


def renamed(piece: bytes, run: bytes, compressor: zstandard.ZstdCompressor) -> bytes:
    if not piece.startswith(MARKER):
        return compressor.compress(piece[:2] + run + piece[10:])
    body, check = piece[:18] + run + piece[26:31], 0x811C9DC5
    for byte in body:
        check = (check ^ byte) * 0x01000193 % 2**32
    return body + check.to_bytes(4, "little")


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    source, folder = list(pieces(Path(sys.argv[1]).read_bytes())), Path(sys.argv[3])
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    folder.mkdir(parents=True, exist_ok=True)
    for copy in range(int(sys.argv[2])):
        run = copy.to_bytes(8, "little")
        log = b"".join(renamed(piece, run, compressor) for piece in source)
        (folder / f"{copy}.sprof").write_bytes(log)


if __name__ == "__main__":
    main()
