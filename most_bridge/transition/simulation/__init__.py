"""Drawing studies from a fit or from chosen parameters."""
