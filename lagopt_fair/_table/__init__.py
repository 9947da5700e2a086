"""Table files in and out."""

from .options import ReadOptions
from .parquet import is_parquet
from .read import Table, read_table
from .write import write_table

__all__ = ["ReadOptions", "Table", "is_parquet", "read_table", "write_table"]
