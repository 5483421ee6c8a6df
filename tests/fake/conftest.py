"""Tests in this folder run against a fake libcuda.so.1, which the ordinary loader finds. It runs no kernels.

Write ordinary tests that take the fixture `fake`, a `driver.FakeDriver`:

    def test_scalar_is_packed(fake):
        pl.compile('extern "C" __global__ void k(int n) {}').kernel("k")(7, grid=1, block=32)
        assert fake.launches[-1].params == struct.pack("i", 7)

- There are two sm_90 devices, cuda:0 and cuda:1, with real memory. Cubins and PTX give true layouts.
- Each test has a process of its own in which nothing has touched the driver, so it may change
  `fake.settings`, poison a context or crash. Touch no device while a test file is imported.
- Work is done at once, except inside `with fake.hold(stream):`.
- A test fails if the driver's rules were broken: a stale handle, the wrong context, a call that a capture
  forbids, memory or code that went before the work that uses it.
- `pl_device` and `pl_stream` are not available. A subprocess inherits the fake; from any other test,
  start one with `fake.driver.environment()`.
"""

import pytest

from fake import isolation
from fake.driver import FakeDriver


def pytest_configure(config):
    config.pluginmanager.register(isolation.Server() if isolation.is_server() else isolation.Client())


@pytest.fixture(autouse=True)
def fake():
    driver = FakeDriver()
    yield driver
    assert driver.take_violations() == []
