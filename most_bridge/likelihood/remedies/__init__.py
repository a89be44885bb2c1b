"""The likelihoods of the window and the location-scale transition models."""
