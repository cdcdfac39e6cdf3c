"""Time and memory at a usual size and at ten times it, on Linux: `python -m benchmarks.growth`."""

import argparse
import warnings
from functools import partial

import numpy as np

import tenalgos as ta
from benchmarks.measure import peak_resident, seconds, start_peak
from tests.stress.jobs import JOBS, rows

_USUAL_ROWS = {"svm": 10_000, "c45": 50_000}
_N_ROWS, _N_FEATURES, _N_QUERIES = 200_000, 32, 2_000


def cost(name: str, n_rows: int) -> tuple[float, float, int]:
    """Seconds and peak megabytes of a fit and of answers for a few rows; and its iterations."""
    job, (X, y) = JOBS[name], rows(n_rows, _N_FEATURES)
    before = start_peak()
    fitting, model = seconds(partial(job.train, X, y))
    answering, _ = seconds(partial(job.answer, model, X[:_N_QUERIES]))
    n_iter = getattr(model, "n_iter_", getattr(model, "n_iter", 0))
    return fitting + answering, (peak_resident() - before) / 1e6, int(np.sum(n_iter))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    warnings.simplefilter("ignore")
    names = parser.parse_args().jobs
    print(
        "| Work | Rows | Seconds | At 10x | MB | At 10x | Iterations | At 10x |\n"
        + "|---" * 8
        + "|"
    )
    with ta.use_backend(ta.get_backend("numpy").for_long_work()):
        for name in names:
            n_rows = _USUAL_ROWS.get(name, _N_ROWS)
            usual, large = (
                min(cost(name, size) for _ in range(2)) for size in (n_rows, 10 * n_rows)
            )
            cells = (f"{figure:.3g}" for pair in zip(usual, large, strict=True) for figure in pair)
            print(f"| {name} | {n_rows:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
