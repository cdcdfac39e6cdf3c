"""Read Weka's ARFF files.

Arrow splits the rows. SciPy would cut long ones short, drop weights, take `5?` for missing,
and fail on values that are not ASCII or are not quoted as in the first row.
"""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.io.arff_header import Attribute, read_attributes
from tenalgos.io.arff_text import masked_lines, unmask
from tenalgos.io.cells import number_pattern, parse_numbers
from tenalgos.io.text import TextFile


def read_arff(file: TextFile) -> pd.DataFrame:
    lines = masked_lines(file)
    attributes = read_attributes(lines)
    rows = {number: _check_row(number, line, len(attributes)) for number, line in lines}
    if not rows:
        raise ValueError("there are no rows of data")
    line_numbers = list(rows)
    cells = pc.split_pattern(pa.array(rows.values(), pa.large_string()), ",")
    columns = {
        attribute.name: _convert(pc.list_element(cells, position), attribute, line_numbers)
        for position, attribute in enumerate(attributes)
    }
    return pd.DataFrame(columns, copy=False)


def _check_row(number: int, line: str, width: int) -> str:
    """Return the row with commas between its values."""
    if line.startswith("{"):
        raise ValueError(
            f"line {number} is a sparse row; write every value, as Weka's SparseToNonSparse does"
        )
    if line.endswith("}") and "{" in line:
        raise ValueError(f"line {number} ends in an instance weight in braces; remove the weights")
    if "," not in line:
        line = line.replace("\t", ",")
    if (count := line.count(",") + 1) != width:
        raise ValueError(
            f"line {number} has {count} value{'s' * (count > 1)} where the header declares "
            f"{width}; put commas between values, and quotes round any that holds a comma"
        )
    return line


def _convert(cells: pa.Array, attribute: Attribute, line_numbers: list[int]) -> pd.Series:
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.equal(cells, "?"), None, cells)  # a quoted '?' is a value
    if pc.any(pc.match_substring(cells, "%")).as_py():
        distinct = cells.dictionary_encode()
        unmasked = [unmask(word) for word in distinct.dictionary.to_pylist()]
        cells = pa.array(unmasked, cells.type).take(distinct.indices)

    def refuse_any(is_wrong: pa.Array, kind: str, remedy: str) -> None:
        if (row := pc.index(is_wrong, True).as_py()) >= 0:
            raise ValueError(
                f"line {line_numbers[row]} has {cells[row].as_py()!r} in the {kind} attribute "
                f"{attribute.name!r}; write {remedy} there, or ? if it is missing"
            )

    if attribute.is_numeric:
        is_number = pc.match_substring_regex(cells, number_pattern(None))
        refuse_any(pc.invert(is_number), "numeric", "a plain number")
        return parse_numbers(cells, None).cast(pa.float64(), safe=False).to_pandas()
    if attribute.categories is None:
        return cells.to_pandas()
    codes = pc.index_in(cells, pa.array(attribute.categories, cells.type))
    refuse_any(pc.and_(cells.is_valid(), codes.is_null()), "nominal", "a declared value")
    return pd.Series(pd.Categorical.from_codes(codes.fill_null(-1), attribute.categories))
