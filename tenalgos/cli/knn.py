"""`tenalgos knn`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, Label, Scale, Seed, Task, TestFile
from tenalgos.cli.output import Report


def knn(
    job: Job,
    to: ModelDestinations,
    label: Label,
    k: Annotated[int, Option(min=1, help="The number of neighbours that vote.")] = 5,
    test: TestFile = None,
    task: Task = None,
    scale: Scale = "auto",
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
    from tenalgos.cli.evaluation import evaluate

    if p != 2 and metric != "minkowski":
        raise ValueError(f"--p has no effect with --metric {metric}; drop one of them")
    data = Dataset(job, label, task or "ask")
    kind = ta.KNeighborsRegressor if data.regresses else ta.KNeighborsClassifier
    model = kind(k, weights=weights, metric=metric, p=p)
    data.report.add("Model", f"{kind.__name__}, k={k}", model=kind.__name__, k=k)
    return evaluate(data, model, data.split(test, seed), scale).deliver(data.report, to)
