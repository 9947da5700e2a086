"""Opening a table's file, which may be compressed or inside a zip, as bytes or as text."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from .._options import Option, OptionError
from .spelling import listed

File = Path | zipfile.Path

_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "workbook"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"), "archive"),
    **dict.fromkeys((".db", ".sqlite", ".duckdb", ".mdb", ".accdb"), "database"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "file of R"),
    **dict.fromkeys((".json", ".jsonl", ".xml", ".pdf", ".docx", ".por"), "file"),
    **dict.fromkeys((".feather", ".arrow", ".orc", ".avro", ".h5", ".npy", ".npz", ".mat", ".pkl"), "file"),
}
_SIGNATURES = {
    b"PK\x03\x04": "a workbook (.xlsx) or an archive (.zip)",
    b"\x1f\x8b": "a gzip file (.gz)",
    b"PAR1\x15": "a Parquet file (.parquet)",
    b"<stata_dta>": "a Stata file (.dta)",
    b"$FL2": "an SPSS file (.sav)",
    b"\xd0\xcf\x11\xe0": "an old workbook (.xls), or one with a password",
}
_NOTES = re.compile(
    r"(?i)(^|/)(\.[^/]|__MACOSX|read.?me|licen[cs]e(\.txt)?$)|\.(pdf|docx?|md|html?|names|xml)$|/$"
)
# What Cyrillic, Japanese, Polish or damaged UTF-8 text looks like when it is read as cp1252.
_GARBLED = re.compile(
    r"[\xbf-\xff]{4}|\b[\xc0-\xff]{2,3}\b|[\xc2\xc3][\xa1-\xbf]|â€|[^\W\d][¿³¹£¯¥Ÿ][^\W\d]|[ƒˆ‰‡][^ -~]"
    r"|£ó|¯[a-z]|[a-z][Ÿ¿]|[Œœ][æclw]|ñsk"  # Polish letters at a word's ends, or in its usual clusters
    r"|[šžý][^\W\d]{0,20}[øèìùò]|[øèìùò][^\W\d]{0,20}[šžý]"  # Czech ones beside those that cp1252 shares
)
_UNICODE = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}
_BLOCK_BYTES = 2**20
_MOST_UNPACKED_BYTES = 2**29


@contextmanager
def table_file(path: Path) -> Iterator[File]:
    """The path itself, or the one table in a zip. A fault in reading it is raised as a `ValueError`."""
    try:
        if path.suffix.lower() != ".zip":
            yield _supported(path)
            return
        with zipfile.ZipFile(path) as archive:
            yield _supported(zipfile.Path(archive, _only_table(archive, path)))
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
        kind = "zip" if path.suffix.lower() == ".zip" else "gzip"
        raise ValueError(
            f"{path} is not a whole {kind} file ({error}). Copy or compress it again."
        ) from error
    except OSError as error:
        reason = error.strerror or error
        raise ValueError(f"{path} cannot be read: {reason}. Check the path and the file.") from error


def seekable(path: File) -> IO[bytes]:
    """For a format that is not read from front to back."""
    if isinstance(path, Path):
        return path.open("rb")
    if path.root.getinfo(path.at).file_size > _MOST_UNPACKED_BYTES:
        raise ValueError(f"{path} has over {_MOST_UNPACKED_BYTES >> 20} MiB. Unzip it first.")
    return io.BytesIO(path.read_bytes())


@contextmanager
def open_text(path: File, encoding: str | None, may_be_western: bool = True) -> Iterator[IO[str]]:
    with _open_bytes(path) as file:
        raw = _AsUtf8(file, path, encoding, may_be_western)
        try:
            with io.TextIOWrapper(io.BufferedReader(raw), "utf-8", newline="") as text:
                yield text
        except UnicodeError as error:
            name = (raw.encoding or "utf-8").removesuffix("-sig")
            raise wrong_encoding(path, f"not {name} text throughout") from error


class _AsUtf8(io.RawIOBase):
    """With no `encoding`, the first block that is not ASCII settles it. So the file is read only once."""

    def __init__(self, file: IO[bytes], path: File, encoding: str | None, may_be_western: bool) -> None:
        self.encoding, self._may_be_western = encoding, may_be_western
        self._blocks, self._block = self._converted(file, path), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._block.readinto(buffer)) and (block := next(self._blocks, None)):
            self._block = io.BytesIO(block)
        return count

    def _converted(self, file: IO[bytes], path: File) -> Iterator[bytes]:
        blocks, first = iter(partial(file.read, _BLOCK_BYTES), b""), b""
        if self.encoding is None:
            for block in blocks:
                if not block.isascii():
                    rest = file.readline(_BLOCK_BYTES)  # To end on a whole character.
                    self.encoding, first = _encoding_of(block + rest.partition(b"\r")[0], path), block + rest
                    if self.encoding == "cp1252" and not self._may_be_western:
                        raise wrong_encoding(path, "not UTF-8, and the fit's text was not Western European")
                    break
                yield block
        if self.encoding is not None:
            yield from map(str.encode, codecs.iterdecode(chain([first], blocks), self.encoding))


@contextmanager
def _open_bytes(path: File) -> Iterator[Any]:
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file


def _encoding_of(sample: bytes, path: File) -> str:
    """UTF-8, or one of the two that Excel saves: cp1252, and UTF-16 with a byte-order mark."""
    from bs4 import UnicodeDammit  # It is slow to import, and few tables need it.

    # The padding completes a UTF-16 line end.
    read = UnicodeDammit(sample + b"\n" * (len(sample) % 2), user_encodings=["utf-8", "cp1252"])
    if read.original_encoding == "cp1252" and not _GARBLED.search(read.unicode_markup or ""):
        return "cp1252"
    if read.contains_replacement_characters or read.original_encoding not in _UNICODE:
        raise wrong_encoding(path, "not UTF-8, UTF-16 or Western European text")
    return _UNICODE[read.original_encoding]


def wrong_encoding(path: File, what: str) -> ValueError:
    return OptionError(
        f"{path} is {what}. Give its encoding with ",
        Option("encoding"),
        ", such as cp1250 or shift_jis, or save it as CSV UTF-8.",
    )


def _supported(path: File) -> File:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNSUPPORTED:
        raise ValueError(
            f"{path} is a {suffix} {_UNSUPPORTED[suffix]}, which cannot be read. Save it as CSV, Parquet "
            "or xlsx."
        )
    return path


def refuse_other_format(path: File) -> None:
    """Raise if a file that is named as text starts as another format does."""
    with _open_bytes(path) as file:
        start = file.read(16)
    for signature, name in _SIGNATURES.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {name}, not text. Give it the right suffix, or save it as CSV.")


def _only_table(archive: zipfile.ZipFile, path: Path) -> str:
    names = [name for name in archive.namelist() if not _NOTES.search(name)]
    if len(names) != 1:
        found = f"several files that may be tables ({listed(names)})" if names else "no table"
        raise ValueError(f"{path} holds {found}. Unzip it, and give the table's own file or folder.")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise ValueError(f"{path} has a password. Unzip it first.")
    return names[0]
