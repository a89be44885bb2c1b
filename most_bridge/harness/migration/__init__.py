"""Moving the fits of an R script to Python, with the proof that they agree."""

from most_bridge.harness.migration.data_files import read_data
from most_bridge.harness.migration.fits import MigratedFit
from most_bridge.harness.migration.running import Migration, from_r, migrate

__all__ = ["MigratedFit", "Migration", "from_r", "migrate", "read_data"]
