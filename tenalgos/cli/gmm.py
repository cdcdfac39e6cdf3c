"""`tenalgos gmm`."""

import re
import warnings
from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, KnownGroups, Scale, Seed
from tenalgos.cli.output import Report
from tenalgos.core.text import listing


def gmm(
    job: Job,
    to: ModelDestinations,
    k: Annotated[
        str,
        Option(
            metavar="N|A-B|A,B,C",
            help="The number of components, or several, of which the lowest BIC wins.",
        ),
    ] = "1-9",
    seed: Seed = 0,
    covariance: Annotated[
        Literal["full", "tied", "diag", "spherical"], Option(help="The kind of covariance.")
    ] = "full",
    n_init: Annotated[int, Option(min=1, help="Keep the best of this many starts.")] = 1,
    max_iter: Annotated[int, Option(min=1, help="The most iterations of one start.")] = 100,
    scale: Scale = "none",
    label: KnownGroups = None,
) -> Report:
    """Fit a mixture of Gaussians to the rows of a table by EM."""
    from tenalgos.cli.clustering import Clustering

    ranges = _ranges(k)
    clustering = Clustering(job, label, ta.GaussianMixture(), scale)
    X, n_rows, report = clustering.X, clustering.features.n_rows, clustering.report
    counts = sorted(
        {count for first, last in ranges for count in range(first, min(last, n_rows) + 1)}
    )
    if not counts:
        raise ValueError(f"--k {k} exceeds the {n_rows:,} rows; use at most {n_rows}")

    def fitted(count: int) -> "ta.GaussianMixture":
        model = ta.GaussianMixture(
            count,
            covariance_type=covariance,
            n_init=n_init,
            max_iter=max_iter,
            random_state=seed,
            backend=clustering.backend(effort=n_init * sum(counts) / 16),
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The best start did not converge")  # it is reported
            return model.fit(X)

    with report.timed(job.backend):
        models = [fitted(count) for count in counts]
        scores = [model.bic(X) for model in models]
        best = models[scores.index(min(scores))]
        groups, likelihood = clustering.features.beside(best.predict(X)), best.score(X)

    if len(models) > 1 and _has_collapsed(best):
        warnings.warn(
            f"with k={best.n_components} a component has collapsed onto a few rows or repeated "
            "values, which BIC rewards; try a lower --k, or --covariance tied",
            stacklevel=2,
        )
    tried = [
        {"k": model.n_components, "bic": score, "converged": model.converged_}
        for model, score in zip(models, scores, strict=True)
    ]
    for model, score in zip(models, scores, strict=True):
        notes = ", lowest" * (model is best and len(models) > 1) + ", not converged" * (
            not model.converged_
        )
        report.add(
            f"BIC, k={model.n_components}", f"{score:.6g}{notes}", bic=min(scores), tried=tried
        )
    if job.scheduler:
        report.add("Start", "from k-means||, since k-means++ would take a pass for each component")
    report.add_iterations(best.n_iter_, best.converged_)
    weights = best.weights_.tolist()
    report.add(
        "Components",
        f"{len(weights):,} of weights {listing(f'{weight:.3f}' for weight in weights)}",
        k=len(weights),
        weights=weights,
        means=clustering.in_own_units(best.means_),
        covariances=best.covariances_.tolist(),
    )
    report.add("Likelihood", f"{likelihood:.6g} (mean log)", log_likelihood=likelihood)
    clustering.finish(best, groups, to)
    return report


def _has_collapsed(model: "ta.GaussianMixture") -> bool:
    """Whether, in some column, one component is hundreds of times narrower than another."""
    precisions = model.precisions_
    if model.covariance_type == "tied":
        return False
    precisions = precisions.diagonal(axis1=1, axis2=2) if precisions.ndim == 3 else precisions
    return bool((precisions.max(axis=0) / 1e5 > precisions.min(axis=0)).any())


def _ranges(text: str) -> list[tuple[int, int]]:
    """The first and last of each range in text such as "2", "1-9" or "2,4,8..10"."""
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]+)\s*(?:(?:-|\.\.|:)\s*([0-9]+)\s*)?", part)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
            raise ValueError(
                f"--k {text} is no count of 1 or more; give one such as 3, 1-9 or 2,4,8"
            )
        ranges.append((int(found[1]), int(found[2] or found[1])))
    return ranges
