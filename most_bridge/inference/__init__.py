"""One optimiser, intervals and tests, shared by every model."""
