"""The Gaussian likelihood of gls, lme and the linear transition model."""
