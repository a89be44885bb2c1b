"""Recovery studies. Each module lists its own in `STUDIES`; `python -m validation.recovery` runs them."""
