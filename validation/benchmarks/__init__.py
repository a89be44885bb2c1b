"""Benchmarks. Each module may list `WORKLOADS`, `MEMORY_LIMITS`, `SCALINGS` and `START_UPS`."""
