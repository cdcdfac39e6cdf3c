"""The columns of a table, as every layout holds them."""

from collections.abc import Iterable
from typing import Any

from tenalgos.core.schema import Column, Kind
from tenalgos.io.models import fields as f
from tenalgos.io.models.fields import Values

COLUMN = {
    "name": f.hashable,
    "position": f.whole(below="features"),
    "categories": f.optional(f.distinct),  # none for a column of numbers
}


def describe_column(column: Column) -> Values:
    categories = None if column.kind is Kind.NUMERIC else list(column.categories)
    return {"name": column.name, "position": column.position, "categories": categories}


def check_names(model: Any, columns: Iterable[Column]) -> None:
    """A table must be able to suit both the columns and `feature_names_in_`."""
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        f.require(all(c.name == names[c.position] for c in columns), "a column has two names")


def restore_column(values: Values) -> Column:
    kind = Kind.NUMERIC if values["categories"] is None else Kind.CATEGORICAL
    return Column(values["name"], values["position"], kind, tuple(values["categories"] or ()))
