"""`tenalgos kmeans`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, KnownGroups, Scale, Seed
from tenalgos.cli.output import Report
from tenalgos.core.text import listing


def kmeans(
    job: Job,
    to: ModelDestinations,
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
    scale: Scale = "auto",
    label: KnownGroups = None,
) -> Report:
    """Cluster the rows of a table with k-means."""
    import numpy as np

    from tenalgos.cli.clustering import Clustering

    model = ta.KMeans(
        k,
        init=init,
        n_init=n_init or "auto",
        max_iter=max_iter,
        random_state=seed,
        metric=metric,
    )
    clustering = Clustering(job, label, model, scale)
    n_starts = n_init or (10 if init == "random" else 1)
    model.set_params(backend=clustering.backend(effort=n_starts * k / 8))
    report = clustering.report
    report.fields["init"] = "k-means||" if job.scheduler and init == "k-means++" else init
    with report.timed(job.backend):
        model.fit(clustering.X)

    groups = clustering.features.beside(model.labels_)
    sizes = groups.add_up(lambda some: np.bincount(some, minlength=k)).tolist()
    if report.fields["init"] != init:
        report.add("Start", "k-means||, since k-means++ would take a pass for each centre")
    report.add_iterations(int(model.n_iter_), bool(model.converged_))
    centers = clustering.in_own_units(model.cluster_centers_)
    report.add("Clusters", f"{k:,} of sizes {listing(sizes)}", k=k, sizes=sizes, centers=centers)
    report.add("Inertia", f"{model.inertia_:.6g}", inertia=float(model.inertia_))
    clustering.finish(model, groups, to)
    return report
