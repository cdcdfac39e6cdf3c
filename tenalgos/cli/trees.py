"""`tenalgos cart`, `c45` and `adaboost`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.destinations import ModelDestinations
from tenalgos.cli.options import Job, Label, Seed, Task, TestFile
from tenalgos.cli.output import Report
from tenalgos.core.text import listing

if TYPE_CHECKING:
    from tenalgos.cli.dataset import Dataset
    from tenalgos.cli.evaluation import Trial

_TOP_LEVELS, _MOST_NODES = 3, 80  # by default, a larger tree shows only its top
_INSTEAD = "use nb, knn or svm --solver primal"

Show = Annotated[
    Literal["top", "tree", "rules", "dot", "none"],
    Option(help="What to print: a small tree or a large one's top, all of it, rules, or Graphviz."),
]


def cart(
    job: Job,
    to: ModelDestinations,
    label: Label,
    test: TestFile = None,
    task: Task = None,
    criterion: Annotated[
        Literal["gini", "entropy"] | None, Option(help="The impurity of classes. Default: gini.")
    ] = None,
    max_depth: Annotated[
        int | None, Option(min=1, help="The most tests on the way to a leaf.")
    ] = None,
    max_leaves: Annotated[
        int | None, Option(min=2, help="Grow best-first to this many leaves.")
    ] = None,
    min_leaf: Annotated[int, Option(min=1, help="The fewest rows in a leaf.")] = 1,
    ccp_alpha: Annotated[float, Option(min=0, help="Prune by cost-complexity at this cost.")] = 0,
    show: Show = "top",
    seed: Seed = 0,
) -> Report:
    """Grow a CART tree that predicts a label. Text and missing cells are allowed."""
    from tenalgos.cli.dataset import Dataset

    if criterion and task == "regress":
        raise ValueError("--criterion has no effect with --task regress; drop one of them")
    job.refuse_cluster("trees", _INSTEAD)
    data = Dataset(job, label, task or "ask")
    model = (ta.DecisionTreeRegressor if data.regresses else ta.DecisionTreeClassifier)(
        criterion="squared_error" if data.regresses else criterion or "gini",
        max_depth=max_depth,
        max_leaf_nodes=max_leaves,
        min_samples_leaf=min_leaf,
        ccp_alpha=ccp_alpha,
    )
    return _with_tree(data.report, _evaluated(data, model, test, seed), show, to)


def c45(
    job: Job,
    to: ModelDestinations,
    label: Label,
    test: TestFile = None,
    confidence: Annotated[float, Option(help="Above 0 and up to 0.5; lower prunes more.")] = 0.25,
    min_cases: Annotated[int, Option(min=1, help="The fewest rows in two branches of a test.")] = 2,
    show: Show = "top",
    seed: Seed = 0,
) -> Report:
    """Grow a C4.5 tree that predicts a label. Text and missing cells are allowed."""
    from tenalgos.cli.dataset import Dataset

    job.refuse_cluster("trees", _INSTEAD)
    data, model = Dataset(job, label, "classify"), ta.C45Classifier(confidence, min_cases)
    return _with_tree(data.report, _evaluated(data, model, test, seed), show, to)


def adaboost(
    job: Job,
    to: ModelDestinations,
    label: Label,
    test: TestFile = None,
    rounds: Annotated[int, Option(min=1, help="The most trees.")] = 50,
    max_depth: Annotated[int, Option(min=1, help="The depth of each tree.")] = 1,
    learning_rate: Annotated[float, Option(help="A factor on each tree's weight.")] = 1,
    seed: Seed = 0,
) -> Report:
    """Boost small trees to predict a label. Text and missing cells are allowed."""
    from tenalgos.cli.dataset import Dataset

    job.refuse_cluster("AdaBoost's trees", _INSTEAD)
    data = Dataset(job, label, "classify")
    tree = ta.DecisionTreeClassifier(max_depth=max_depth)
    model = ta.AdaBoostClassifier(tree, n_estimators=rounds, learning_rate=learning_rate)
    trial = _evaluated(data, model, test, seed, effort=rounds * max_depth / 30)
    data.report.add("Rounds", f"{len(model):,} of depth {max_depth}", rounds=len(model))
    return trial.deliver(data.report, to, lambda: ta.plot.convergence(model))


def _evaluated(
    data: "Dataset", model: Any, test: str | None, seed: int, effort: float = 1
) -> "Trial":
    from tenalgos.cli.evaluation import evaluate

    trial = evaluate(data, model, data.split(test, seed), effort=effort)
    importances = model.feature_importances_.tolist()
    ranked = sorted(zip(trial.feature_names, importances, strict=True), key=lambda pair: -pair[1])
    summary = listing(f"{name} {share:.3f}" for name, share in ranked if share) or "none"
    data.report.add("Importance", summary, importances=importances)
    return trial


def _with_tree(report: Report, trial: "Trial", show: str, to: ModelDestinations) -> Report:
    model, names = trial.model, trial.feature_names
    leaves, depth = model.get_n_leaves(), model.get_depth()
    is_cut = show == "top" and model.tree_.node_count > _MOST_NODES and depth > _TOP_LEVELS
    note = f"; the top {_TOP_LEVELS} levels follow, and --show tree prints all" * is_cut
    report.add("Tree", f"{leaves:,} leaves, depth {depth}{note}", leaves=leaves, depth=depth)
    if show == "dot":
        report.alone = report.fields["dot"] = model.export_graphviz(feature_names=names)
    elif show == "rules":
        report.fields["rules"] = model.export_rules(feature_names=names)
    elif show != "none":
        levels = _TOP_LEVELS if is_cut else None
        report.fields["tree"] = model.export_text(feature_names=names, max_depth=levels)
    report.blocks += [report.fields[name] for name in ("rules", "tree") if name in report.fields]
    return trial.deliver(report, to, lambda: ta.plot.tree(model, feature_names=names))
