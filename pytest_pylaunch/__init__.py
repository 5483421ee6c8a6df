"""The pytest plugin of pylaunch. Loading it imports neither NumPy nor the extension."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_pylaunch._devices import Selection, unmet_need

if TYPE_CHECKING:
    import pylaunch as pl

_SELECTION = pytest.StashKey[Selection]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pylaunch").addoption(
        "--pl-device", metavar="DEVICES", help="run tests on each of host, cuda:N, cuda or all"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pl_gpu(min_cc=(0, 0)): skip unless the device is such a GPU")
    config.addinivalue_line("markers", "pl_disable(*checks): turn off guards, poison, leaks or strict")
    config.stash[_SELECTION] = Selection(config.option.pl_device, os.environ.get("PYTEST_XDIST_WORKER"))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "pl_device" in metafunc.fixturenames:
        metafunc.parametrize("pl_device", list(metafunc.config.stash[_SELECTION].devices), indirect=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and item.get_closest_marker("pl_gpu"):
        if "pl_device" not in item.fixturenames:
            item.fixturenames = [*item.fixturenames, "pl_device"]
        if reason := unmet_need(item, item.config.stash[_SELECTION].device_for(item)):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def pl_device(request: pytest.FixtureRequest) -> Iterator[pl.Device]:
    """Each device that --pl-device names, current during the test."""
    device = request.config.stash[_SELECTION].device_for(request.node)
    with device:
        yield device


@pytest.fixture
def pl_stream(pl_device: pl.Device) -> Iterator[pl.Stream]:
    """A new stream on pl_device, current during the test."""
    import pylaunch as pl

    with pl.Stream(pl_device) as stream:
        yield stream
