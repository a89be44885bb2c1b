"""`glmm`, by Laplace's method or by PQL."""
