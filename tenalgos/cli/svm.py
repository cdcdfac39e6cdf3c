"""`tenalgos svm`."""

import math
from typing import Annotated, Any, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, Label, Scale, Seed, Task, TestFile
from tenalgos.cli.output import Report

_OF_KERNEL = {
    "linear": [],
    "rbf": ["gamma"],
    "sigmoid": ["gamma", "coef0"],
    "poly": ["gamma", "coef0", "degree"],
}


def svm(
    job: Job,
    to: ModelDestinations,
    label: Label = "label",
    test: TestFile = None,
    task: Task = None,
    scale: Scale = "auto",
    solver: Annotated[
        Literal["kernel", "primal"],
        Option(help="kernel is SVC or SVR. primal is LinearSVC, for many rows and for text."),
    ] = "kernel",
    kernel: Annotated[
        Literal["rbf", "linear", "poly", "sigmoid"] | None, Option(help="Default: rbf.")
    ] = None,
    cost: Annotated[
        float | None,
        Option("--C", "--c", help="The cost of errors. Default: 1, or the label's deviation."),
    ] = None,
    gamma: Annotated[
        str | None, Option(help="A number, scale, or auto for 1 / features. Default: scale.")
    ] = None,
    degree: Annotated[int | None, Option(min=0, help="Of the poly kernel. Default: 3.")] = None,
    coef0: Annotated[
        float | None, Option(help="The constant in the poly and sigmoid kernels. Default: 0.")
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(min=0, help="In regression, the error that is free. Default: a tenth of that."),
    ] = None,
    loss: Annotated[
        Literal["squared_hinge", "hinge"] | None,
        Option(help="Of the primal solver. Default: squared_hinge."),
    ] = None,
    balanced: Annotated[
        bool, Option("--balanced", help="Give every class the same total weight.")
    ] = False,
    tol: Annotated[float | None, Option(help="When to stop. Default: 1e-3, primal 1e-4.")] = None,
    max_iter: Annotated[int | None, Option(min=1, help="The most steps of the solver.")] = None,
    seed: Seed = 0,
) -> Report:
    """Measure how well a support vector machine predicts a label."""
    from tenalgos.cli.dataset import Dataset
    from tenalgos.cli.evaluation import evaluate
    from tenalgos.cli.scores import deviation

    options = {"gamma": _number_or_name(gamma), "degree": degree, "coef0": coef0, "loss": loss}
    options |= {"epsilon": epsilon, "balanced": balanced or None}
    given = {name: value for name, value in options.items() if value is not None}
    model = _model(task or "classify", solver, kernel, given)
    limits = {n: v for n, v in {"tol": tol, "max_iter": max_iter}.items() if v is not None}
    if solver == "kernel":
        job.refuse_cluster("kernel SVMs", "use --solver primal")

    data = Dataset(job, label, task or "ask")
    split = data.split(test, seed)
    # In the label's own unit, C=1 would fit nothing of a price and all the noise of a share.
    unit = (deviation(data.labels_in(split.train)) or 1.0) if data.regresses else 1.0
    model.set_params(C=unit if cost is None else cost, **limits)
    if data.regresses and epsilon is None:
        model.set_params(epsilon=unit / 10)
    shown = ["loss"] if solver == "primal" else ["kernel", *_OF_KERNEL[model.kernel]]
    settings = {name: getattr(model, name) for name in [*shown, "C"] + ["epsilon"] * data.regresses}
    summary = ", ".join(
        [
            type(model).__name__,
            *(f"{n}={v:g}" if isinstance(v, float) else f"{n}={v}" for n, v in settings.items()),
        ]
    )
    data.report.add("Model", summary, model=type(model).__name__, **settings)
    may_crawl = cost is not None or kernel not in (None, "rbf")  # on however few rows
    trial = evaluate(data, model, split, scale, effort=math.inf if may_crawl else 1)
    if solver == "primal":
        data.report.add("Iterations", str(model.n_iter_), iterations=model.n_iter_)
    else:
        count = len(model.support_)
        data.report.add("Support", f"{count:,} vectors", support_vectors=count)
    return trial.deliver(data.report, to)


def _number_or_name(gamma: str | None) -> Any:
    try:
        return gamma if gamma in (None, "scale", "auto") else float(str(gamma))
    except ValueError:
        raise ValueError(f"--gamma must be a number, scale or auto, not {gamma!r}") from None


def _model(task: str, solver: str, kernel: str | None, given: dict[str, Any]) -> Any:
    """The estimator, with the options that were given. Refuses those that it would not use."""
    if solver == "primal":
        if task == "regress" or kernel not in (None, "linear"):
            other = f"--task {task}" if task == "regress" else f"--kernel {kernel}"
            raise ValueError(f"--solver primal is a linear classifier; drop it, or {other}")
        model, used, choice = ta.LinearSVC(), ["loss", "balanced"], "--solver primal"
    else:
        kind, own = (ta.SVR, "epsilon") if task == "regress" else (ta.SVC, "balanced")
        model, used = kind(kernel=kernel or "rbf"), [own, *_OF_KERNEL[kernel or "rbf"]]
        choice = f"--task {task} --solver kernel --kernel {kernel or 'rbf'}"
    if unused := [name for name in given if name not in used]:
        raise ValueError(f"--{unused[0]} has no effect with {choice}; drop it")
    if given.pop("balanced", False):
        given["class_weight"] = "balanced"
    return model.set_params(**given)
