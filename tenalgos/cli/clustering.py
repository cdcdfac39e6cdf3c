"""What the commands that cluster share."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

import tenalgos as ta
from tenalgos.cli.dataset import Dataset, numbered
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.features import Needs, encoded, encoder_for, is_small, report_features
from tenalgos.cli.options import Job
from tenalgos.cli.scores import adjusted_rand_index
from tenalgos.core.backend import Backend, HostArray
from tenalgos.io.joining import joined
from tenalgos.io.parts import Parts


class Clustering:
    """A job's table as the features `X` of a model. A sample's own label is never among them."""

    def __init__(self, job: Job, label: str | None, model: Any, scale: str) -> None:
        if job.file.startswith("sample:"):
            job, label = replace(job, ignore=[*(job.ignore or []), "-1"]), label or "-1"
        self._data = data = Dataset(
            job, label, "cluster", "gaussian" if isinstance(model, ta.GaussianMixture) else None
        )
        self._encoder = encoder_for(data, Needs.of(model, data, scale), data.table)
        self.features = encoded(self._encoder, data.table, job.file)
        self.X, self.report = self.features.whole(), data.report
        report_features(data, self._encoder)

    def backend(self, effort: float) -> Backend:
        return self._data.job.backend_for(is_small(self.features, effort))

    def in_own_units(self, points: HostArray) -> Any:
        """The points as lists, with the scaling undone."""
        points, n = points.astype(np.float64), len(self._encoder.scales_)
        points[:, :n] = points[:, :n] * self._encoder.scales_ + self._encoder.offsets_
        return points.tolist()

    def finish(self, model: Any, groups: Parts, to: ModelDestinations) -> None:
        """Compare the groups with the label, if there is one, and write the files."""
        data, names = self._data, self._encoder.get_feature_names_out()
        if data.label is not None:
            score = adjusted_rand_index(data.labels_in(data.table), groups)
            summary = f"{score:.4f} (adjusted Rand index)"
            self.report.add("Agreement", summary, adjusted_rand_index=score)
        if self._encoder.scale_ != "none":  # so that no axis passes for the table's own unit
            names[: len(self._encoder.scales_)] += " (scaled)"
        to.write(
            self.report,
            lambda: numbered(data.table, "cluster", groups),
            lambda: ta.plot.clustering(model, self._drawn(), feature_names=names),
            make_pipeline(self._encoder, model),
        )

    def _drawn(self) -> Any:
        """The features, or as many random rows as a picture shows if they are on a cluster."""
        from tenalgos.plot.canvas import sample

        if not (features := self.features).is_remote:
            return self.X
        rows = sample(features.n_rows)[0]
        own = [np.sort(rows[(a <= rows) & (rows < b)]) - a for a, b in pairwise(features.starts)]
        taken = features.map(lambda X, at: X[at], features.given(own, rows[:0]))
        return joined(taken, taken.like, len(rows))[rows.argsort().argsort()]
