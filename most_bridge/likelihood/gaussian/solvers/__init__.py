"""Ways to factor a batch of correlation matrices."""
