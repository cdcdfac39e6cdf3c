"""`tenalgos kmeans`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.options import Job, KnownGroups, Seed
from tenalgos.cli.output import Report
from tenalgos.core.text import listing


def kmeans(
    job: Job,
    k: Annotated[int, Option(min=1, help="The number of clusters.")] = 8,
    seed: Seed = 0,
    metric: Annotated[
        Literal["euclidean", "cosine"], Option(help="The distance to a centre.")
    ] = "euclidean",
    init: Annotated[
        Literal["k-means++", "k-means||", "random"], Option(help="How to choose the first centres.")
    ] = "k-means++",
    n_init: Annotated[
        int | None, Option(min=1, help="Keep the best of this many starts. Default: 1, random 10.")
    ] = None,
    max_iter: Annotated[int, Option(min=1, help="The most iterations of one start.")] = 300,
    label: KnownGroups = None,
) -> Report:
    """Cluster the rows of a table with k-means."""
    import numpy as np

    from tenalgos.cli.dataset import Dataset

    data = Dataset(job, label, takes_sparse=True)
    model = ta.KMeans(
        k,
        init=init,
        n_init=n_init or "auto",
        max_iter=max_iter,
        random_state=seed,
        metric=metric,
        backend=job.backend,
    )
    with data.timed():
        model.fit(data.examples.X)

    report, sizes = data.report, np.bincount(model.labels_, minlength=k).tolist()
    report.add_iterations(int(model.n_iter_), bool(model.converged_))
    centers = model.cluster_centers_.tolist()
    report.add("Clusters", f"{k:,} of sizes {listing(sizes)}", k=k, sizes=sizes, centers=centers)
    report.add("Inertia", f"{model.inertia_:.6g}", inertia=float(model.inertia_))
    data.compare_with_label(model.labels_)
    return report
