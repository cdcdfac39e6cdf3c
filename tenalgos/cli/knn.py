"""`tenalgos knn`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.options import Job, Label, Seed, TestFile
from tenalgos.cli.output import Report


def knn(
    job: Job,
    label: Label,
    k: Annotated[int, Option(min=1, help="The number of neighbours that vote.")] = 5,
    test: TestFile = None,
    metric: Annotated[
        Literal["euclidean", "cosine", "manhattan", "chebyshev", "minkowski"],
        Option(help="The distance between rows."),
    ] = "minkowski",
    p: Annotated[float, Option(help="The power of the Minkowski distance; 2 is Euclidean.")] = 2,
    weights: Annotated[
        Literal["uniform", "distance"], Option(help="Whether nearer neighbours count for more.")
    ] = "uniform",
    seed: Seed = 0,
) -> Report:
    """Measure how well the k nearest neighbours predict a label."""
    from tenalgos.cli.dataset import Dataset

    if p != 2 and metric != "minkowski":
        raise ValueError(f"--p has no effect with --metric {metric}; drop one of them")
    data = Dataset(job, label, takes_sparse=True)
    model = ta.KNeighborsClassifier(k, weights=weights, metric=metric, p=p, backend=job.backend)
    data.evaluate(model, test, seed, k=k)
    return data.report
