"""Generalised linear models whose predictor holds Gaussian random effects and a Gaussian latent process."""
