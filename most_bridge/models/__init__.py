"""Specs, the fitting functions and their results."""
