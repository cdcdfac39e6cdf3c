"""`tenalgos cart`, `c45` and `adaboost`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import tenalgos as ta
from tenalgos.cli.options import Categorical, Job, Label, Seed, TestFile
from tenalgos.cli.output import Report
from tenalgos.core.text import listing

if TYPE_CHECKING:
    from tenalgos.cli.dataset import Dataset

_TOP_LEVELS, _MOST_NODES = 3, 80  # by default, a larger tree shows only its top

Show = Annotated[
    Literal["top", "tree", "rules", "dot", "none"],
    Option(help="What to print: a small tree or a large one's top, all of it, rules, or Graphviz."),
]


def cart(
    job: Job,
    label: Label,
    test: TestFile = None,
    criterion: Annotated[
        Literal["gini", "entropy"], Option(help="The impurity to lower.")
    ] = "gini",
    max_depth: Annotated[
        int | None, Option(min=1, help="The most tests on the way to a leaf.")
    ] = None,
    max_leaves: Annotated[
        int | None, Option(min=2, help="Grow best-first to this many leaves.")
    ] = None,
    min_leaf: Annotated[int, Option(min=1, help="The fewest rows in a leaf.")] = 1,
    ccp_alpha: Annotated[float, Option(min=0, help="Prune by cost-complexity at this cost.")] = 0,
    categorical: Categorical = None,
    show: Show = "top",
    seed: Seed = 0,
) -> Report:
    """Grow a CART tree that predicts a label. Text and missing cells are allowed."""
    model = ta.DecisionTreeClassifier(
        criterion=criterion,
        max_depth=max_depth,
        max_leaf_nodes=max_leaves,
        min_samples_leaf=min_leaf,
        ccp_alpha=ccp_alpha,
    )
    return _with_tree(_evaluated(job, label, categorical, model, test, seed), model, show)


def c45(
    job: Job,
    label: Label,
    test: TestFile = None,
    confidence: Annotated[float, Option(help="Above 0 and up to 0.5; lower prunes more.")] = 0.25,
    min_cases: Annotated[int, Option(min=1, help="The fewest rows in two branches of a test.")] = 2,
    categorical: Categorical = None,
    show: Show = "top",
    seed: Seed = 0,
) -> Report:
    """Grow a C4.5 tree that predicts a label. Text and missing cells are allowed."""
    model = ta.C45Classifier(confidence, min_cases)
    return _with_tree(_evaluated(job, label, categorical, model, test, seed), model, show)


def adaboost(
    job: Job,
    label: Label,
    test: TestFile = None,
    rounds: Annotated[int, Option(min=1, help="The most trees.")] = 50,
    max_depth: Annotated[int, Option(min=1, help="The depth of each tree.")] = 1,
    learning_rate: Annotated[float, Option(help="A factor on each tree's weight.")] = 1,
    categorical: Categorical = None,
    seed: Seed = 0,
) -> Report:
    """Boost small trees to predict a label. Text and missing cells are allowed."""
    tree = ta.DecisionTreeClassifier(max_depth=max_depth)
    model = ta.AdaBoostClassifier(tree, n_estimators=rounds, learning_rate=learning_rate)
    report = _evaluated(job, label, categorical, model, test, seed).report
    report.add("Rounds", f"{len(model):,} of depth {max_depth}", rounds=len(model))
    return report


def _evaluated(
    job: Job, label: str, categorical: list[str] | None, model: Any, test: str | None, seed: int
) -> "Dataset":
    from tenalgos.cli.dataset import Dataset

    data = Dataset(job, label, takes_text=True, takes_missing=True, categorical=categorical)
    data.evaluate(model.set_params(backend=job.backend), test, seed)
    importances = model.feature_importances_.tolist()
    ranked = sorted(
        zip(data.report.fields["features"], importances, strict=True), key=lambda pair: -pair[1]
    )
    summary = listing(f"{name} {share:.3f}" for name, share in ranked if share) or "none"
    data.report.add("Importance", summary, importances=importances)
    return data


def _with_tree(data: "Dataset", model: Any, show: str) -> Report:
    report, leaves, depth = data.report, model.get_n_leaves(), model.get_depth()
    is_cut = show == "top" and model.tree_.node_count > _MOST_NODES and depth > _TOP_LEVELS
    note = f"; the top {_TOP_LEVELS} levels follow, and --show tree prints all" * is_cut
    report.add("Tree", f"{leaves:,} leaves, depth {depth}{note}", leaves=leaves, depth=depth)
    names = [data.classes[code] for code in model.classes_]
    if show in ("top", "tree"):
        report.attach(
            "tree", model.export_text(class_names=names, max_depth=_TOP_LEVELS if is_cut else None)
        )
    elif show != "none":
        export = model.export_rules if show == "rules" else model.export_graphviz
        report.attach(show, export(class_names=names), alone=show == "dot")
    return report
