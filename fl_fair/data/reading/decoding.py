"""Bytes to text: gzip, byte-order marks, UTF-8, UTF-16 and Windows-1252."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO, cast

from fl_fair.data.reading.formats import READABLE
from fl_fair.data.reading.source import Source, option
from fl_fair.errors import InputError

# Longer marks first: UTF-32's begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Python's "surrogateescape" turns each byte that is not UTF-8 into one of these code points.
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") or chr(byte)
    for byte in range(128, 256)
}


def open_bytes(source: Source) -> IO[bytes]:
    with source.path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(source.path)) if zipped else source.path.open("rb")


class Text:
    """A text file in which every line ends in "\\n"."""

    def __init__(self, source: Source, file: IO[bytes]) -> None:
        self._source = source
        encoding = _encoding(file.read(4096), source.options.encoding)
        file.seek(0)
        # Byte by byte, so that a file glued together from both encodings reads right too.
        self._lenient = encoding == "utf-8-sig" and source.options.encoding is None
        errors = "surrogateescape" if self._lenient else "strict"
        self._file = io.TextIOWrapper(file, encoding, errors)

    def block(self, size: int) -> str:
        """Whole lines of about `size` characters in all, or "" at the end."""
        text = self._file.read(size) + self._file.readline()
        if "\0" in text:
            raise InputError(
                f"{self._source.path} is not a table in text, or is damaged: it holds zero bytes. "
                f"fl-fair reads {READABLE}."
            )
        if self._lenient and not text.isascii() and re.search("[\udc80-\udcff]", text):
            self._source.note(
                f"read as Windows-1252. If names look wrong, give {option('encoding')}."
            )
            text = text.translate(_WINDOWS_1252)
        # DOS programs end a file with Ctrl-Z.
        text = text.removesuffix("\x1a")
        return text if not text or text.endswith("\n") else text + "\n"

    def lines(self) -> Iterator[str]:
        return iter(lambda: self.block(0), "")


def _encoding(start: bytes, given: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    if given:
        return given
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 8 + 4 * start[low::2].count(0):
            return encoding
    return "utf-8-sig"
