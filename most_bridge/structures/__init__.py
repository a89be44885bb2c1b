"""Parameters to matrices: correlation, variance, random effects and loading. Nothing here knows a solver."""
