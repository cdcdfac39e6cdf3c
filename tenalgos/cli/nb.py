"""`tenalgos nb`."""

from typing import Annotated, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.options import Categorical, Job, Label, Seed, TestFile
from tenalgos.cli.output import Report


def nb(
    job: Job,
    label: Label,
    test: TestFile = None,
    model: Annotated[
        Literal["mixed", "gaussian", "multinomial", "bernoulli", "categorical"],
        Option(
            help="mixed takes numbers as Gaussian and text as categories, and categorical takes "
            "all as categories. The others use only the numeric columns."
        ),
    ] = "mixed",
    bins: Annotated[
        int | None, Option(min=2, help="Cut each numeric column into at most this many categories.")
    ] = None,
    alpha: Annotated[float, Option(min=0, help="What to add to every count.")] = 1,
    categorical: Categorical = None,
    seed: Seed = 0,
) -> Report:
    """Measure how well naive Bayes predicts a label. Missing cells are allowed."""
    from tenalgos.cli.dataset import Dataset

    if bins is not None and model != "mixed":
        raise ValueError(f"--bins has no effect with --model {model}; drop one of them")
    if alpha != 1 and model == "gaussian":
        raise ValueError("--alpha has no effect with --model gaussian; drop one of them")
    if categorical and model != "mixed":
        raise ValueError(f"--categorical has no effect with --model {model}; drop one of them")
    data = Dataset(
        job,
        label,
        takes_text=model in ("mixed", "categorical"),
        takes_missing=True,
        takes_negative=model != "multinomial",
        takes_sparse=model in ("multinomial", "bernoulli"),
        categorical=True if model == "categorical" else categorical,
    )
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
    data.evaluate(estimator.set_params(backend=job.backend), test, seed)
    return data.report
