"""Training a model on one part of a split, and testing it on the other."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.pipeline import make_pipeline

from tenalgos.cli.dataset import Dataset, Split, naming
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.features import encoded, encoder_for, report_features, report_unseen
from tenalgos.cli.output import Report
from tenalgos.cli.scores import Scores, scores_of
from tenalgos.io.encoder import TableEncoder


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


def try_out(data: Dataset, model: Any, split: Split, scale: str) -> Trial:
    encoder = encoder_for(data, model, scale, split.train)
    sides = []
    for rows, file in (split.train, data.job.file), (split.test, split.test_file):
        with naming(file):
            labels = encoder.labels_in(rows).kept()
        sides.append((encoded(encoder, model, rows, file), labels))
    (X, y), (test_X, actual) = (side.whole() for side in sides.pop(0)), sides.pop()
    start = time.perf_counter()
    model.set_params(backend=data.job.backend).fit(X, y)
    fitted = time.perf_counter()
    predicted = test_X.through(model.predict)
    seconds = fitted - start, time.perf_counter() - fitted
    return Trial(encoder, model, scores_of(model, actual, predicted), *seconds)


def evaluate(data: Dataset, model: Any, split: Split, scale: str = "none") -> Trial:
    """`try_out`, with its findings in the data's report."""
    trial = try_out(data, model, split, scale)
    report_features(data, trial.encoder)
    report_unseen(data.report, trial.encoder, split.test)
    data.report.add_time(data.job.backend, trial.fit_seconds + trial.predict_seconds)
    trial.scores.add_to(data.report)
    return trial
