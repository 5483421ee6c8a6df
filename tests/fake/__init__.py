"""Tests against a fake CUDA driver; conftest.py says how to write one."""
