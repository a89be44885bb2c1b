"""Reading users' data files."""

from most_bridge.tables.read import read_table

__all__ = ["read_table"]
