"""Text in any encoding to UTF-8."""

import codecs
import re

from steepest.core.errors import SteepestError
from steepest.tables.schema import Note

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str | None]:
    """The text in UTF-8, with no byte-order mark and with line feeds; and its encoding, if any."""
    if encoding or not data.isascii() or b"\0" in data[:4]:
        data, encoding = _recode(data, encoding)
        data = data.removeprefix(codecs.BOM_UTF8)
    if len(_CONTROL_BYTES.findall(data, 0, 4096)) > 0.1 * min(len(data), 4096):
        raise _not_text_error()
    if data.find(b"\r", 0, 65536) >= 0 and re.search(rb"\r[^\n]", data[:65536]):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a"), encoding


def _recode(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    try:
        text = data.decode(encoding or "utf_8")
        if encoding:
            return text.encode(errors="replace"), encoding
        # Valid UTF-8 needs no guess. The library would take some, rich in symbols, for Chinese.
        if "\0" not in text[:4]:
            return data, "utf_8"
    except UnicodeError as error:
        if encoding:
            message = f"it is not in {encoding} ({error}). Give another `encoding`."
            raise SteepestError(message) from None
    import charset_normalizer

    if guess := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best():
        return str(guess).encode(errors="replace"), guess.encoding
    raise _not_text_error()


def _not_text_error() -> SteepestError:
    return SteepestError(
        "it is binary, or text in an unusual encoding. Give a CSV, TSV, xlsx, Parquet or JSON "
        "Lines file, or name the encoding with `encoding`."
    )


def encoding_notes(encoding: str | None) -> list[Note]:
    is_usual = encoding in (None, "utf_8", "ascii")
    return [] if is_usual else [Note("encoding", (), f"The text is in {encoding} (--encoding).")]
