"""Transition models over time: the lagged table, closed forms, simulation, occupancy and diagnosis."""
