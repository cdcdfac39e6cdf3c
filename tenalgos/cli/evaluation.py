"""Training a model on one part of a split, and testing it on the other."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.pipeline import make_pipeline

from tenalgos.cli.dataset import Dataset, Split, naming
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.features import (
    Needs,
    encoded,
    encoder_for,
    is_small,
    report_features,
    report_unseen,
)
from tenalgos.cli.options import Computing
from tenalgos.cli.output import Report
from tenalgos.cli.scores import Scores, scores_of
from tenalgos.io.encoder import TableEncoder
from tenalgos.io.parts import Parts

_FEW_CLASSES = 4  # more take a model longer in proportion


class Sides(NamedTuple):
    """A split as a model takes it."""

    encoder: TableEncoder
    X: Parts
    y: Parts
    test_X: Parts
    test_y: Parts


class Trial(NamedTuple):
    encoder: TableEncoder
    model: Any
    scores: Scores
    fit_seconds: float
    predict_seconds: float

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.get_feature_names_out().tolist()  # type: ignore[no-any-return]

    def deliver(
        self, report: Report, to: ModelDestinations, picture: Callable[[], Any] | None = None
    ) -> Report:
        """Write the test's predictions, a picture and the model, as far as they are asked for."""
        pipeline = make_pipeline(self.encoder, self.model)
        to.write(report, self.scores.table, picture or self.scores.picture, pipeline)
        return report


def prepared(data: Dataset, split: Split, needs: Needs) -> Sides:
    encoder, sides = encoder_for(data, needs, split.train), []
    for rows, file in (split.train, data.job.file), (split.test, split.test_file):
        with naming(file):
            labels = encoder.labels_in(rows).kept()
        sides += [encoded(encoder, rows, file, needs.counts), labels]
    return Sides(encoder, *sides)


def try_out(job: Computing, model: Any, sides: Sides, effort: float) -> Trial:
    effort *= max(len(getattr(sides.encoder.label_, "categories", ())) / _FEW_CLASSES, 1)
    model.set_params(backend=job.backend_for(is_small(sides.X, effort)))
    X, y = sides.X.whole(), sides.y.whole()
    start = time.perf_counter()
    model.fit(X, y)
    fitted = time.perf_counter()
    predicted = sides.test_X.through(model.predict)
    seconds = fitted - start, time.perf_counter() - fitted
    return Trial(sides.encoder, model, scores_of(model, sides.test_y, predicted), *seconds)


def evaluate(
    data: Dataset, model: Any, split: Split, scale: str = "none", effort: float = 1
) -> Trial:
    """`try_out`, with its findings in the data's report."""
    trial = try_out(data.job, model, prepared(data, split, Needs.of(model, data, scale)), effort)
    report_features(data, trial.encoder)
    report_unseen(data.report, trial.encoder, split.test)
    data.report.add_time(data.job.backend, trial.fit_seconds + trial.predict_seconds)
    trial.scores.add_to(data.report)
    return trial
