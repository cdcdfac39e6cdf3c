"""`tenalgos compare`."""

import warnings
from functools import lru_cache, partial
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import Destinations
from tenalgos.cli.options import Job, Label, Scale, Seed, TestFile
from tenalgos.cli.output import Report, aligned

if TYPE_CHECKING:
    from tenalgos.cli.dataset import Dataset

_MEASURES = "accuracy", "f1", "fit_seconds", "predict_seconds"
_EFFORT = 3  # of all six together
_MOST_KERNEL_ROWS = 100_000  # a kernel SVM's time grows with the square of the rows


def compare(
    job: Job,
    to: Destinations,
    label: Label,
    test: TestFile = None,
    cv: Annotated[
        int | None, Option(min=2, help="Cross-validate on this many folds, and give the means.")
    ] = None,
    scale: Scale = "auto",
    seed: Seed = 0,
) -> Report:
    """Compare the six classifiers' defaults on the same rows."""
    import pandas as pd

    from tenalgos.cli.dataset import Dataset

    if test and cv:
        raise ValueError("give either --test or --cv")
    job.refuse_cluster("half of the classifiers", "run nb, knn and svm --solver primal in turn")
    data = Dataset(job, label, "classify")
    report = data.report
    splits = data.folds(cv, seed) if cv else [data.split(test, seed)]
    with report.timed(job.backend):
        found, failures = _measure(data, splits, scale, effort=_EFFORT * (cv or 1))

    means = {name: list(map(fmean, zip(*rows, strict=True))) for name, rows in found.items()}
    ranked = sorted(means.items(), key=lambda pair: -pair[1][0])
    rows = [
        (f"{a:.4f}", f"{f1:.4f}", f"{fit:.3f}", f"{use:.3f}", name)
        for name, (a, f1, fit, use) in ranked
    ]
    report.blocks.append(aligned(("Accuracy", "F1", "Fit, s", "Predict, s", "Classifier"), rows))
    table = pd.DataFrame.from_dict(dict(ranked), "index", columns=_MEASURES).rename_axis(
        "classifier"
    )
    report.fields |= {"results": table.reset_index().to_dict("records"), "failures": failures}
    to.write(report, lambda: [dict(table.reset_index())], lambda: ta.plot.comparison(table))
    return report


def _classifiers(data: "Dataset") -> dict[str, Any]:
    is_large = data.table.n_rows > _MOST_KERNEL_ROWS
    return {
        "kNN": ta.KNeighborsClassifier(),
        "Linear SVM" if is_large else "SVM": ta.LinearSVC() if is_large else ta.SVC(),
        "Naive Bayes": ta.MultinomialNB() if data.holds_counts() else ta.MixedNB(),
        "C4.5": ta.C45Classifier(),
        "CART": ta.DecisionTreeClassifier(),
        "AdaBoost": ta.AdaBoostClassifier(),
    }


def _measure(
    data: "Dataset", splits: Any, scale: str, effort: float
) -> tuple[dict[str, list[tuple[float, ...]]], dict[str, str]]:
    """The measures of each classifier on each split, and why any could not be trained."""
    from tenalgos.cli.evaluation import prepared, try_out
    from tenalgos.cli.features import Needs, report_features

    found: dict[str, list[tuple[float, ...]]] = {}
    failures: dict[str, str] = {}
    models = _classifiers(data)
    for split in splits:
        sides_for = lru_cache(1)(partial(prepared, data, split))  # like models follow one another
        for name in [name for name in models if name not in failures]:
            try:
                sides = sides_for(Needs.of(models[name], data, scale))
                trial = try_out(data.job, models[name], sides, effort)
            except (ValueError, MemoryError) as error:
                failures[name] = str(error)
                found.pop(name, None)
                continue
            if "features" not in data.report.fields:
                report_features(data, trial.encoder)
            scores: Any = trial.scores
            measures = scores.accuracy, scores.f1, trial.fit_seconds, trial.predict_seconds
            found.setdefault(name, []).append(measures)
    if not found:
        raise ValueError(next(iter(failures.values())))
    for name, reason in failures.items():
        warnings.warn(f"{name} is left out: {reason}", stacklevel=2)
    return found, failures
