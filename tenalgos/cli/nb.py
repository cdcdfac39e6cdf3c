"""`tenalgos nb`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, Label, Seed, TestFile
from tenalgos.cli.output import Report


def nb(
    job: Job,
    to: ModelDestinations,
    label: Label,
    test: TestFile = None,
    model: Annotated[
        Literal["mixed", "gaussian", "multinomial", "bernoulli", "categorical"] | None,
        Option(
            help="mixed takes numbers as Gaussian and text as categories, and categorical takes "
            "all as categories. Default: mixed, or multinomial for --text and sparse counts."
        ),
    ] = None,
    bins: Annotated[
        int | None, Option(min=2, help="Cut each numeric column into at most this many categories.")
    ] = None,
    alpha: Annotated[float, Option(min=0, help="What to add to every count.")] = 1,
    seed: Seed = 0,
) -> Report:
    """Measure how well naive Bayes predicts a label. Missing cells are allowed."""
    from tenalgos.cli.dataset import Dataset
    from tenalgos.cli.evaluation import evaluate

    data = Dataset(job, label, "classify", model or ("multinomial" if job.text else None))
    model = model or ("multinomial" if data.holds_counts() and not bins else "mixed")
    if bins is not None and model != "mixed":
        raise ValueError(f"--bins has no effect with --model {model}; drop one of them")
    if alpha != 1 and model == "gaussian":
        raise ValueError("--alpha has no effect with --model gaussian; drop one of them")
    if data.text and model in ("mixed", "categorical"):
        raise ValueError(f"--model {model} takes no --text; use multinomial or bernoulli")
    estimator = {
        "mixed": ta.MixedNB(bins, alpha=alpha),
        "gaussian": ta.GaussianNB(),
        "multinomial": ta.MultinomialNB(alpha=alpha),
        "bernoulli": ta.BernoulliNB(alpha=alpha),
        "categorical": ta.MixedNB(alpha=alpha),
    }[model]
    data.report.add(
        "Model", model + (f", at most {bins} bins" if bins else ""), model=model, bins=bins
    )
    return evaluate(data, estimator, data.split(test, seed), effort=0.01).deliver(data.report, to)
