"""The GPU report's runner, with real child processes."""

import time

from benchmarks import gpu_report
from benchmarks.__main__ import WORKLOADS
from tenalgos.conformance import CASES

PLANTED = """
import os, sys, time
from benchmarks.gpu_report import CASES, run_cases
faults = {"wrong": lambda ops: 1 / 0, "dies": lambda ops: os._exit(9), "good": lambda ops: None}
CASES |= {name: next(iter(CASES.values()))._replace(check=f) for name, f in faults.items()}
run_cases(*sys.argv[1:])
"""


def test_a_failure_or_a_crash_costs_one_case(monkeypatch):
    monkeypatch.setattr(gpu_report, "_WORKER", ("-c", PLANTED))
    monkeypatch.setattr(gpu_report, "_MOST_WORKERS", 1)
    jobs, lines = ["portable wrong", "portable dies", "portable good"], []
    assert gpu_report.conformance("numpy", jobs, time.monotonic() + 600, lines.append) == "failed"
    assert lines[:2] == [
        "FAILED portable wrong: ZeroDivisionError: division by zero",
        "FAILED portable dies: its process died",
    ]
    assert lines[-1] == "1 passed, 2 failed, 0 not run"


def test_what_has_no_time_is_stopped_or_not_started():
    hangs, lines = ["-c", "import time; time.sleep(600)"], []
    assert gpu_report.run_until(time.monotonic() + 0.1, hangs, print) == "out of time"
    assert gpu_report.run_until(0, hangs, print) == "not run"
    assert gpu_report.conformance("numpy", ["portable any"], 0, lines.append) == "out of time"
    assert lines == ["0 passed, 0 failed, 1 not run"]


def test_every_family_of_cases_comes_before_any_is_repeated():
    jobs = gpu_report.jobs_by_value()
    families = {name.partition(":")[0] for name in CASES}
    assert len(set(jobs)) == 2 * len(CASES)
    assert {job.partition(":")[0] for job in jobs[: len(families)]} == {
        f"fused {family}" for family in families
    }


def test_each_gpu_workload_has_one_stage():
    names = [name for name, workload in WORKLOADS.items() if workload.suite == "gpu"]
    chosen = [name for part in gpu_report._WORKLOADS for name in names if part in name]
    assert sorted(chosen) == sorted(names)
