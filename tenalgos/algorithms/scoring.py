"""What every estimator that scores rows against classes asks before it starts."""

from tenalgos.core.memory import check_result_fits
from tenalgos.kernels.posterior import Report, is_per_class


def bytes_per_row(report: Report, n_rows: int, k: int) -> int:
    """The size of one row of a report. Refuses a report that the machine could not hold."""
    n_bytes = 8 * k if is_per_class(report) else 8
    check_result_fits(n_rows * n_bytes, f"{n_rows:,} x {k:,} scores", "pass fewer rows at a time")
    return n_bytes
