"""Where a cut between two neighbouring values lies, for trees and for bins."""

import numpy as np

from tenalgos.core.backend import HostArray


def midpoints(below: HostArray, above: HostArray) -> HostArray:
    """Thresholds with below <= threshold < above; infinite where there is no value above."""
    middle = below / 2 + above / 2
    return np.where(
        np.isnan(above), np.inf, np.where(middle < above, np.maximum(middle, below), below)
    )
