"""`tenalgos predict`."""

from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import tenalgos as ta
from tenalgos.cli.destinations import Destinations, Out
from tenalgos.cli.options import TableFile
from tenalgos.cli.output import Report, aligned

if TYPE_CHECKING:
    from tenalgos.io.parts import Parts

_SHOWN = 20
_MODEL_BYTES = 500_000  # of neighbours or support vectors that cost a row as much as a fit does


def predict(
    model_file: Annotated[str, Argument(metavar="MODEL", help="A file that --save wrote.")],
    job: TableFile,
    out: Out = None,
) -> Report:
    """Apply a saved model to a table. If the table has the label, score the predictions too."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.pipeline import Pipeline

    from tenalgos.cli.dataset import naming, numbered, read_later, report_table
    from tenalgos.cli.features import encoded, is_small, report_unseen, takes_counts
    from tenalgos.cli.scores import scores_of

    saved, report = ta.load(model_file), Report()
    encoder, model = (saved[0], saved[-1]) if isinstance(saved, Pipeline) else (None, saved)
    name = type(model).__name__
    if not hasattr(model, "predict"):
        raise ValueError(f"{model_file} holds a {name}, which makes no predictions")
    report.add("Model", f"{model_file}: {name}", model=name)
    columns = filter(None, [*encoder.schema_.columns, encoder.label_] if encoder else [])
    categories = (value for column in columns for value in column.categories)
    table = read_later(job, job.file, encoder and encoder.columns_, categories)
    report_table(report, job.file, table)
    if encoder is None:
        with naming(job.file):
            X = _own_columns(model, table)
    else:
        with naming(job.file):
            encoder.check_label_is_plain(table)
        X = encoded(encoder, table, job.file, takes_counts(model))
        report_unseen(report, encoder, table)
    effort = max(Path(model_file).stat().st_size / _MODEL_BYTES, 0.01)
    model.set_params(backend=job.backend_for(is_small(X, effort)))
    with report.timed(job.backend):
        predicted = X.through(model.predict)
    if predicted.like.ndim > 1:
        raise ValueError(f"{model_file} predicts several columns at once; use tenalgos.load")

    has_labels = is_classifier(model) or is_regressor(model)
    if has_labels and encoder and encoder.label_in(table.like):
        with naming(job.file):
            actual = encoder.labels_in(table).kept()
        known = actual.map(lambda labels: labels.notna().to_numpy())
        if (actual := actual.where(known)).n_rows:
            scores_of(model, actual, predicted.where(known)).add_to(report)
    heading = "predicted" if has_labels else "cluster"
    if out is None:
        report.fields["predictions"] = lambda: [
            cell for part in predicted for cell in part.tolist()
        ]
        first = islice(chain.from_iterable(predicted), _SHOWN)
        rows = [(str(row), str(value)) for row, value in enumerate(first, 1)]
        n_more = table.n_rows - _SHOWN
        rest = f"\nand {n_more:,} more, which --out writes" * (n_more > 0)
        report.blocks.append(aligned(("Row", heading.title()), rows) + rest)
    Destinations(out=out).write(report, lambda: numbered(table, heading, predicted), list)
    return report


def _own_columns(model: Any, table: "Parts") -> "Parts":
    """For a model that was saved without an encoder: those that it names, or else all."""
    from tenalgos.core.schema import find_names

    if (names := getattr(model, "feature_names_in_", None)) is None:
        return table.map(lambda part: part.iloc[:, :].set_axis(range(part.shape[1]), axis=1))
    positions = find_names(table.like.columns, names)
    return table.map(lambda part: part.iloc[:, positions].set_axis(names, axis=1))
