"""Read and write tables as CSV files and .xlsx workbooks."""

from srrl_app.tables.reader import read_table
from srrl_app.tables.table import NoduleRow, Row, Table
from srrl_app.tables.writer import write_table

__all__ = ["NoduleRow", "Row", "Table", "read_table", "write_table"]
