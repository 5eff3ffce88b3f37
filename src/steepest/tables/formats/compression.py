"""Read a file's bytes, decompressing gzip, bzip2, xz and zip within the memory limit."""

import bz2
import gzip
import io
import lzma
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.memory import check_bytes
from steepest.core.threads import map_threads
from steepest.tables.formats.folders import TABLE_FILE_NAME
from steepest.tables.strings import quote_values

_CHUNK_BYTES = 2**22
_DECOMPRESSORS = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9]1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_ZIP = b"PK\x03\x04"
COMPRESSED = re.compile(b"|".join([*_DECOMPRESSORS, _ZIP]))


def read_bytes(path: Path) -> bytes:
    """The file's decompressed content. A workbook, or an archive of arrays, stays zipped."""
    try:
        data = _read_in_parallel(path)
        for magic, opener in _DECOMPRESSORS.items():
            if re.match(magic, data):
                data = _decompress(opener(io.BytesIO(data)))  # type: ignore[operator]
        if data.startswith(_ZIP):
            archive = zipfile.ZipFile(io.BytesIO(data))
            check_bytes(sum(member.file_size for member in archive.infolist()))
            members = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
            has_arrays = members and all(name.endswith(".npy") for name in members)
            if has_arrays or {"[Content_Types].xml", "mimetype"} & {*members}:
                return data
            tables = [name for name in members if TABLE_FILE_NAME.fullmatch(name)]
            members = tables or members
            if len(members) > 1:
                raise SteepestError(
                    f"it holds several files ({quote_values(members)}). Unpack it, and give one "
                    "of them or their folder."
                )
            data = archive.read(members[0]) if members else b""
    except FileNotFoundError:
        siblings = [other.name for other in path.parent.glob("*.*")] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) if siblings else ""
        raise SteepestError(
            f"there is no such file. {hint if hint.startswith('Did') else 'Check the path.'}"
        ) from None
    except SteepestError:
        raise
    except (
        EOFError,
        zlib.error,
        lzma.LZMAError,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        RuntimeError,
        struct.error,
        ValueError,
    ) as error:
        raise SteepestError(
            f"it is cut short or damaged ({error}). Copy or export it again."
        ) from error
    except OSError as error:
        raise SteepestError(
            f"{(error.strerror or str(error)).lower()}. Give a file that you can open."
        ) from error
    return data


def _read_in_parallel(path: Path) -> bytes:
    """Read a large file on all cores, since faulting in new pages is the slow part."""
    size = path.stat().st_size
    check_bytes(size)
    if size <= 2 * _CHUNK_BYTES:
        return path.read_bytes()
    buffer = io.BytesIO(bytes(size))

    def read_chunk(start: int) -> int:
        with path.open("rb") as file:
            file.seek(start)
            return file.readinto(view[start : start + _CHUNK_BYTES])

    with buffer.getbuffer() as view:
        n_read = sum(map_threads(read_chunk, range(0, size, _CHUNK_BYTES)))
    if n_read < size:
        raise EOFError("it shrank while it was read")
    return buffer.getvalue()


def _decompress(stream: IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_BYTES):
        buffer.write(chunk)
        check_bytes(buffer.tell())
    return buffer.getvalue()
