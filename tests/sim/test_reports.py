"""Reports, suppressions, settings and coverage."""

import re
import shutil
import subprocess

import pytest
from sim import small
from sim.small import launch, line, place

import pylaunch as pl
from support import run_script


def report_of(name, *arguments, **shape):
    launch(name, **shape)(*arguments)
    try:
        pl.Device().synchronize()
    except pl.CudaError as error:
        return str(error)
    return ""


def test_each_place_is_reported_once_in_each_error(sim):
    y = pl.zeros(9, "int32")
    for _ in range(2):
        launch("race_twice", grid=8)(y)
        first, second = report_of("race_twice", y, grid=8).split("\n\n")
        assert re.search(rf"{place('inlined')} \(inlined at .*{place('first race')}\)", first)
        assert re.search(place("second race"), second)


def test_a_long_path_is_seen_to_have_lost_its_start(sim, tmp_path):
    path = tmp_path / ("d" * 200) / "racy.cu"
    path.parent.mkdir()
    path.write_text('extern "C" __global__ void racy(int *y) { *y = threadIdx.x; }')
    pl.compile(path).kernel("racy")(pl.zeros(1, "int32"), grid=1, block=2)
    with pytest.raises(pl.CudaError, match=r"^racy: \.\.\.d+/racy\.cu:1: "):
        sim.synchronize()


@pytest.mark.parametrize(
    ("check", "where", "left"),
    [
        ("races", f"small.cu:{line('second race')}", 1),
        ("races", f"programs/small.cu:{line('inlined')}", 1),
        ("races", f"small.cu:{line('first race')}", 1),
        ("races", "small.cu", 0),
        ("races", "race_twice", 0),
        ("races", f"small.cu:{line('second race') // 10}", 2),
        ("races", "all.cu", 2),
        ("races", "race", 2),
        ("bounds", "small.cu", 2),
    ],
)
def test_a_suppression_names_a_kernel_a_file_or_a_line(sim, check, where, left):
    y = pl.zeros(9, "int32")
    with pl.sim.suppress(check, where):
        assert report_of("race_twice", y).count("data race") == left
    assert report_of("race_twice", y).count("data race") == 2


@pytest.mark.parametrize(
    ("check", "where"), [("race", "a.cu"), ("races", ""), ("races", "a\nb"), ("races", 12)]
)
def test_a_bad_suppression_is_refused(check, where):
    with pytest.raises(ValueError, match="suppress"):
        pl.sim.suppress(check, where)


def test_blocks_on_different_cores_race_and_agree_as_on_one(sim):
    y, flags = pl.empty(1 << 19, "int32"), pl.zeros(1 << 10, "int32")
    assert not report_of("agree", y, flags, grid=1 << 12, block=128)
    assert "block (4095, 0, 0), thread (127, 0, 0): data race" in report_of(
        "race_late", y, grid=1 << 12, block=128
    )


SCRIPT = """
    import pylaunch as pl, sys
    with pl.Device("sim") as device:
        module = pl.compile(__import__("pathlib").Path(sys.argv[1]))
        module.kernel("race_twice")(pl.empty(9, "int32"), grid=1, block=2)
        try:
            device.synchronize()
        except pl.CudaError as error:
            print(error)
"""


@pytest.mark.once
@pytest.mark.parametrize(
    ("setting", "found"),
    [
        (None, (True, True)),
        ("-races", (False, True)),
        ("races, bounds", (True, False)),
        ("none", (False, False)),
    ],
)
def test_the_environment_chooses_checks(setting, found):
    text = run_script(SCRIPT, small.SOURCE, env={"PYLAUNCH_SIM_CHECKS": setting}).stdout
    assert ("data race" in text, "uninitialised" in text) == found


@pytest.mark.once
def test_the_environment_is_checked():
    done = run_script(SCRIPT, small.SOURCE, env={"PYLAUNCH_SIM_CHECKS": "race"}, check=False)
    assert "ValueError: PYLAUNCH_SIM_CHECKS: there is no check 'race'" in done.stderr


def counts_in(path):
    """For each record of an LCOV tracefile, the counts by line."""
    records = []
    for record in path.read_text().split("end_of_record\n")[:-1]:
        source, *lines, found, hit = record.splitlines()
        counts = {
            int(number): int(count)
            for number, count in (text.removeprefix("DA:").split(",") for text in lines)
        }
        assert (source, found, hit) == (
            f"SF:{small.SOURCE}",
            f"LF:{len(counts)}",
            f"LH:{sum(map(bool, counts.values()))}",
        )
        records.append(counts)
    return records


def test_coverage_counts_threads_by_line(sim, tmp_path):
    y = pl.zeros(1, "int32")
    launch("branch")(y, 32)
    with pl.sim.coverage(tmp_path / "kernels.info"):
        launch("branch", grid=3)(y, 5)
        launch("branch")(y, 1)
    (counts,) = counts_in(tmp_path / "kernels.info")
    assert [counts[line(name)] for name in ("taken", "not taken", "put")] == [16, 0, 0]
    assert counts[line("taken") - 1] == 128


@pytest.mark.once
@pytest.mark.skipif(not shutil.which("genhtml"), reason="needs genhtml")
def test_genhtml_reads_the_coverage(tmp_path):
    for _ in range(2):
        run_script(SCRIPT, small.SOURCE, env={"PYLAUNCH_SIM_COVERAGE": str(tmp_path / "kernels.info")})
    counts = counts_in(tmp_path / "kernels.info")[0]
    done = subprocess.run(
        ["genhtml", "kernels.info"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert f"({sum(map(bool, counts.values()))} of {len(counts)} lines)" in done.stdout
    assert not done.stderr


def test_coverage_refuses_a_bad_path_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        pl.sim.coverage(tmp_path / "absent" / "kernels.info")


@pytest.mark.once
def test_processes_add_their_coverage_to_one_file(tmp_path):
    for _ in range(2):
        run_script(SCRIPT, small.SOURCE, env={"PYLAUNCH_SIM_COVERAGE": str(tmp_path / "kernels.info")})
    assert [counts[line("second race")] for counts in counts_in(tmp_path / "kernels.info")] == [2, 2]


def test_coverage_gives_a_string_a_file(sim, tmp_path):
    source = 'extern "C" __global__ void one(int *y) {\n  y[threadIdx.x] = 1;\n}'
    with pl.sim.coverage(tmp_path / "kernels.info"):
        pl.compile(source).kernel("one")(y=pl.empty(5, "int32"), grid=1, block=5)
    (saved,) = (tmp_path / "kernels.info.sources").iterdir()
    assert saved.read_text() == source
    assert {f"SF:{saved}", "DA:2,5"} <= {*(tmp_path / "kernels.info").read_text().splitlines()}
