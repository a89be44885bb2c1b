"""The search for the maximum of a gls or lme likelihood."""
