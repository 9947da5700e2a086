"""Table files in and out."""

from lagopt_fair._table._options import ReadOptions
from lagopt_fair._table._read import Table, read_table
from lagopt_fair._table._write import write_table

__all__ = ["ReadOptions", "Table", "read_table", "write_table"]
