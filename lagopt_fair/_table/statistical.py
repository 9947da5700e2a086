"""The files of statistics programs. A value that has a label is read as that label."""

import os
import re
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import pandas as pd

from .._options import OptionError
from .frame import DECLARED_CATEGORIES
from .opening import File, open_text, seekable, wrong_encoding
from .size import CHUNK_BYTES, chunk_rows

# By suffix: the program, and pyreadstat's reader.
READSTAT_FORMATS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS transport", "read_xport"),
}
_XPORT_RECORD_BYTES = 80
_ARFF_INTEGER = re.compile(r"(?i)^(\s*@attribute\s.*\s)integer\s*$")


def readstat_chunks(path: File, encoding: str | None) -> Iterator[pd.DataFrame]:
    import pyreadstat  # It is slow to import, and few tables need it.

    program, reader = READSTAT_FORMATS[path.suffix.lower()]
    read = getattr(pyreadstat, reader)
    try:
        with seekable(path) as file:
            # It states no number of rows, and so the library reads a part of one as the whole.
            if reader == "read_xport" and file.seek(0, os.SEEK_END) % _XPORT_RECORD_BYTES:
                raise ValueError(f"{path} is not a whole {program} file. Copy or export it again.")
            file.seek(0)
            described = read(file, metadataonly=True, encoding=encoding)[1]
            size = chunk_rows(len(described.column_names), path)
            size = min(size, 1 + CHUNK_BYTES // max(sum(described.variable_storage_width.values()), 1))
            labelled = described.variable_value_labels.items()
            for start in count(0, size):
                file.seek(0)
                chunk = read(file, row_offset=start, row_limit=size, encoding=encoding)[0]
                if not len(chunk):
                    break
                declared = [name for name, codes in labelled if chunk[name].dropna().isin(list(codes)).all()]
                chunk = chunk.assign(**{name: _labelled(chunk[name], labels) for name, labels in labelled})
                chunk.attrs[DECLARED_CATEGORIES] = declared
                yield chunk.reset_index(drop=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(f"{path} is not a readable {program} file ({error}). Export it again.") from error
    except UnicodeError as error:
        raise wrong_encoding(path, f"damaged, or its text is not {encoding or 'UTF-8'}") from error


def _labelled(column: "pd.Series[Any]", labels: dict[Any, str]) -> "pd.Series[Any]":
    """A value with no label is its own text, so 99 as "refused" among ages is a word among numbers."""
    return column.map(lambda value: labels.get(value, str(value).removesuffix(".0")), na_action="ignore")


def arff_chunks(path: File, encoding: str | None) -> Iterator[pd.DataFrame]:
    import arff

    with open_text(path, encoding) as file:
        try:
            # In ARFF, "integer" is any number, but the library would cut off the decimals.
            lines = (_ARFF_INTEGER.sub(r"\1numeric", line) for line in file)
            content = arff.load(lines, return_type=arff.DENSE_GEN)
            names = [name for name, _ in content["attributes"]]
            declared = [name for name, kind in content["attributes"] if isinstance(kind, list)]
            while rows := list(islice(content["data"], chunk_rows(len(names), path))):
                chunk = pd.DataFrame(rows, columns=names)
                chunk.attrs[DECLARED_CATEGORIES] = declared
                yield chunk
        except (UnicodeError, OptionError):  # The encoding is at fault.
            raise
        except (arff.ArffException, ValueError) as error:
            raise ValueError(f"{path} is not a readable ARFF file ({error}). Export it as CSV.") from error
