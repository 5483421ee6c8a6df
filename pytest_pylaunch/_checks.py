"""What happens around a test in the process that runs it."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

import pylaunch as pl
from pylaunch import _core
from pytest_pylaunch import _settings
from pytest_pylaunch._allocations import Allocations
from pytest_pylaunch._devices import selection
from pytest_pylaunch._sanitizer import SanitizerLog
from pytest_pylaunch._trace import Trace

_NAME = "pylaunch-checks"


class BufferLeakWarning(UserWarning):
    """Buffers that a test made are still alive after it."""


@dataclass
class _Test:
    device: pl.Device | None = None
    allocations: Allocations | None = None
    raised: bool = False
    device_lost: bool = False


class Checks:
    """Waits for the devices after each test, and turns what went wrong on them into its failure."""

    def __init__(
        self, config: pytest.Config, trace: Trace, sanitizer: SanitizerLog | None, *, replaceable: bool
    ) -> None:
        self._trace = trace
        self._sanitizer = sanitizer
        self._replaceable = replaceable
        self._test = _Test()
        self._devices: list[pl.Device] = []
        self.process_is_spent = False
        for device in selection(config).devices.values():
            self._include(device)
        config.pluginmanager.register(self, _NAME)

    @staticmethod
    def of(config: pytest.Config) -> Checks:
        checks = config.pluginmanager.get_plugin(_NAME)
        return checks if isinstance(checks, Checks) else Checks(config, Trace(), None, replaceable=False)

    def _include(self, device: pl.Device) -> None:
        if device not in self._devices:
            self._devices.append(device)
            _core.trace_launches(device, self._trace.memory)

    @contextmanager
    def watching(self, item: pytest.Item, device: pl.Device) -> Iterator[None]:
        enabled = _settings.enabled_checks(item)
        self._include(device)
        self._test.device = device
        if enabled & {"guards", "poison", "leaks"}:
            self._test.allocations = Allocations(enabled)
            _core.set_allocation_hook(self._test.allocations.allocate)
        _core.set_strict_host("strict" in enabled)
        try:
            yield
        finally:
            _core.set_strict_host(False)
            _core.set_allocation_hook(None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._test = _Test()
        self._trace.clear()
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            self._explain(item, error)
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            self._explain(item, error)
            raise
        self._fail_on(self._inspect(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            if not self._test.device_lost:  # else it only repeats the test's failure
                self._explain(item, error)
                raise
        else:
            self._fail_on(self._inspect(item))
            self._report_leaks(item)
        finally:
            self._test = _Test()

    def _explain(self, item: pytest.Item, error: BaseException) -> None:
        """Adds what the devices know to a test's own exception, or raises a better one."""
        __tracebackhide__ = True
        if isinstance(error, pytest.exit.Exception):
            return
        self._test.raised = True
        faulted = isinstance(error, pl.CudaError)
        if faulted:
            self._retire_process(item)
        problems = self._inspect(item, known=str(error) if faulted else None)
        device = self._test.device
        unsupported = isinstance(error, pl.UnsupportedError) and device is not None and device.kind == "host"
        if unsupported or isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception)):
            self._fail_on(problems)
        if unsupported:
            raise pytest.skip.Exception(f"unsupported on host: {error}", _use_item_location=True)
        if problems or faulted:
            error.add_note("\n".join([*problems, self._trace.describe()]))

    def _fail_on(self, problems: list[str]) -> None:
        if problems:
            self._test.raised = True
            raise pytest.fail.Exception("\n".join([*problems, self._trace.describe()]), False) from None

    def _inspect(self, item: pytest.Item, known: str | None = None) -> list[str]:
        """What has gone wrong since the last look, but for the ``known`` error."""
        test = self._test
        if test.device_lost:
            return []
        problems = []
        for device in self._devices:
            try:
                device.synchronize()
            except pl.Error as error:
                test.device_lost |= isinstance(error, pl.CudaError) and error.fatal
                self._retire_process(item)
                if str(error) != known:
                    problems.append(f"Waiting for {device} raised {type(error).__name__}: {error}")
        if test.allocations and not test.device_lost:
            problems += test.allocations.take_overruns()
            if test.allocations.overran_a_guard:
                self._retire_process(item)
        if self._sanitizer and (findings := self._sanitizer.take_findings()):
            problems.insert(0, findings)
        return problems

    def _retire_process(self, item: pytest.Item) -> None:
        """Stopping the session makes pytest tear down every fixture with this test."""
        if self._replaceable or self._test.device_lost:
            self.process_is_spent = True
            item.session.shouldstop = "a kernel's fault has left the GPU unusable in this process"

    def _report_leaks(self, item: pytest.Item) -> None:
        # An exception's traceback keeps the test's variables alive.
        if self._test.allocations and not self._test.raised:
            getattr(item, "funcargs", {}).clear()  # pytest holds the fixtures' values a little longer
            if leaks := self._test.allocations.describe_leaks():
                line = (item.location[1] or 0) + 1
                warnings.warn_explicit(BufferLeakWarning(leaks), BufferLeakWarning, str(item.path), line)
