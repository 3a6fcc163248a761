import json
import subprocess
import sys
from pathlib import Path

SPEED = Path(__file__).parents[1] / "benchmarks" / "speed.py"


def test_the_speed_benchmark_runs_the_workload_that_the_manual_describes():
    printed = subprocess.check_output(
        [sys.executable, SPEED, "--json", "--rounds", "1", "xe_step", "cider_250"]
    )
    report = json.loads(printed)
    assert {"xe_step_ms", "cider_250_ms", "matmul_peak_gflops"} <= set(report)
    assert 78 < report["xe_step_gflop"] < 85
