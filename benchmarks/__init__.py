"""Benchmarks beside plain C and the peers. Run them with `python -m benchmarks [name...]`."""
