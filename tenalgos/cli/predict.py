"""`tenalgos predict`."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import tenalgos as ta
from tenalgos.cli.destinations import Destinations, Out
from tenalgos.cli.options import TableFile
from tenalgos.cli.output import Report, aligned

if TYPE_CHECKING:
    from tenalgos.io.encoder import TableEncoder
    from tenalgos.io.parts import Parts

_SHOWN = 20


def predict(
    model_file: Annotated[str, Argument(metavar="MODEL", help="A file that --save wrote.")],
    job: TableFile,
    out: Out = None,
) -> Report:
    """Apply a saved model to a table. If the table has the label, score the predictions too."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.pipeline import Pipeline

    from tenalgos.cli.dataset import naming, numbered, read_later, report_table
    from tenalgos.cli.features import encoded, report_unseen
    from tenalgos.cli.scores import scores_of

    saved, report = ta.load(model_file, backend=job.backend), Report()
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
        _check_label_is_plain(encoder, table, job.file)
        X = encoded(encoder, model, table, job.file)
        report_unseen(report, encoder, table)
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


def _check_label_is_plain(encoder: "TableEncoder", table: "Parts", file: str) -> None:
    """Without a header, only the number of columns tells whether the label is among them."""
    label, last = encoder.label_, encoder.schema_.width - 1
    is_full = table.like.columns.tolist() == list(range(last + 1))
    if label and label.position < last and is_full and not table.add_up(lambda t: t[last].count()):
        raise ValueError(
            f"{file}: the last column is empty, so the rows may have the label or a trailing "
            "separator; add a header, or delete whichever they have"
        )


def _own_columns(model: Any, table: "Parts") -> "Parts":
    """For a model that was saved without an encoder: those that it names, or else all."""
    from tenalgos.core.schema import find_names

    if (names := getattr(model, "feature_names_in_", None)) is None:
        return table.map(lambda part: part.set_axis(range(part.shape[1]), axis=1))
    positions = find_names(table.like.columns, names)
    return table.map(lambda part: part.iloc[:, positions].set_axis(names, axis=1))
