"""Measures sandboxd through its public API, beside its peers. `python -m benchmarks --help` lists the rows."""
