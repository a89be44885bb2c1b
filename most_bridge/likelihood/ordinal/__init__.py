"""The cumulative-link engine: P(y >= level) = F(intercept + linear predictor + loading * u)."""
