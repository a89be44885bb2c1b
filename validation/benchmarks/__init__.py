"""Benchmarks. Each module lists `WORKLOADS` and `MEMORY_LIMITS`; `python -m validation.benchmarks` runs them."""
