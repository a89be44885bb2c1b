"""`gls` and `lme`, and all that follows their fit."""
