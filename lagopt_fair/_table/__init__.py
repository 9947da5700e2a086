"""Table files in and out."""

from .options import ReadOptions
from .read import Table, read_table
from .write import write_table

__all__ = ["ReadOptions", "Table", "read_table", "write_table"]
