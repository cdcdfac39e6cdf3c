"""The attributes that an ARFF file declares, as SciPy parses them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from scipy.io import arff

from tenalgos.io.arff_text import unmask

_TEXT_TYPE = re.compile(r"(?i)^(@attribute \S+) (string|date( %\w*| \S*(yy|MM|HH)\S*)?)$")
# SciPy goes by a type's first letters, and would read `loan interest real` as the integer `loan`.
_WHOLE_TYPE = re.compile(r"(?i)@attribute \S+ (\{.*\}|(numeric|real|integer)( ?[\[(].*)?)")


class Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    categories: list[str] | None = None  # of a nominal attribute


def read_attributes(lines: Iterator[tuple[int, str]]) -> list[Attribute]:
    """Consume masked lines up to and including `@data`."""
    attributes: dict[str, Attribute] = {}
    for number, line in lines:
        if line.lower() == "@data" and attributes:
            return list(attributes.values())
        if line.lower().startswith("@relation"):
            continue
        if (attribute := _parse(line)) is None:
            raise ValueError(
                f"line {number} is no declaration that can be read; above @data, write one "
                "@attribute NAME TYPE a line, with quotes round a name that holds spaces, "
                "and the type numeric, {a,b,...}, string or date"
            )
        if attribute.name in attributes:
            raise ValueError(f"line {number} declares {attribute.name!r} again; rename it")
        for value, count in Counter(attribute.categories).items():
            if count > 1:
                raise ValueError(f"line {number} declares the value {value!r} twice; delete one")
        attributes[attribute.name] = attribute
    raise ValueError("there is no @data line; put one between the attributes and the rows")


def _parse(line: str) -> Attribute | None:
    """Give SciPy a single line, since it names no lines and skips those it does not know."""
    line = " ".join(line.replace("{", " {", 1).split())
    # SciPy refuses strings and many date formats. Both stay text, so only the name is needed.
    line, is_text = _TEXT_TYPE.subn(r"\1 numeric", line)
    if not _WHOLE_TYPE.fullmatch(line):
        return None
    field_limit = csv.field_size_limit()
    try:
        _, header = arff.loadarff(io.StringIO(f"{line}\n@data\n"))
        (name,) = header.names()
    except (arff.ArffError, csv.Error, IndexError, ValueError):
        return None
    finally:
        csv.field_size_limit(field_limit)  # SciPy lifts it for the whole process
    kind, values = header[name]
    if kind == "nominal":
        return Attribute(unmask(name), categories=[unmask(value.strip()) for value in values])
    return Attribute(unmask(name), is_numeric=not is_text)
