"""Detect the encoding of a text file, and convert it to UTF-8."""

import codecs
import re

from steepest.core.errors import SteepestError
from steepest.tables.schema import Note

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[Note]]:
    """The text in UTF-8, with no byte-order mark and with line feeds."""
    notes = []
    if encoding or not data.isascii() or b"\0" in data[:4]:
        data, encoding = decode_text(data, encoding)
        if encoding not in ("utf_8", "ascii"):
            notes.append(Note("encoding", (), f"The text is in {encoding} (--encoding)."))
    if len(_CONTROL_BYTES.findall(data, 0, 4096)) > 0.1 * min(len(data), 4096):
        raise _not_text_error()
    if data.find(b"\r", 0, 65536) >= 0 and re.search(rb"\r[^\n]", data[:65536]):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a"), notes


def _not_text_error() -> SteepestError:
    return SteepestError(
        "it is binary, or text in an unusual encoding. Give a CSV, TSV, xlsx, Parquet or JSON "
        "Lines file, or name the encoding with `encoding`."
    )


def decode_text(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text in UTF-8, and its original encoding, which is detected if none is given."""
    try:
        text = data.decode(encoding or "utf_8")
    except UnicodeError as error:
        if encoding:
            raise SteepestError(
                f"it is not in {encoding} ({error}). Give another `encoding`."
            ) from None
        text = "\0"  # Detect the encoding below, as for UTF-16.
    if encoding is None and "\0" in text[:4]:
        import charset_normalizer

        guess = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
        if guess is None:
            raise _not_text_error()
        text, encoding = str(guess), guess.encoding
    if encoding is None:
        return data.removeprefix(codecs.BOM_UTF8), "utf_8"
    return text.removeprefix("\ufeff").encode(errors="replace"), encoding
