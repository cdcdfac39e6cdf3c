"""A Parquet file, or a folder of them, as runs of rows that any process can read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from tenalgos.core.text import listing
from tenalgos.io.cells import tidy
from tenalgos.io.layout import check_names
from tenalgos.io.parts import Held, Parts
from tenalgos.io.text import PARQUET

_PIECE_BYTES = 2**27  # on a cluster, a larger file is cut between its row groups
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_BARE_INDEX = "__index_level_", "__null_dask_index__"


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file.

    Attributes:
        name: Of the file within its folder, and empty for a file that was given by itself.
        keys: The cells that subfolders such as `year=2024` give to every row.
        names, types: Of the columns, in the order of the folder's first file.
        positions: Where the file has these columns, counting its keys last.
        first_row: Within the file, from 0.
    """

    path: Path
    name: str
    keys: dict[str, str | None]
    names: list[str]
    types: list[pa.DataType]
    positions: list[int]
    groups: range
    first_row: int
    n_rows: int

    def read(self) -> pa.Table:
        with _opened(self.path, self.name) as file:
            table = file.read_row_groups(self.groups)
        keys = (pa.repeat(pa.scalar(key, pa.string()), len(table)) for key in self.keys.values())
        columns = [*table.columns, *keys]
        return pa.table([columns[at] for at in self.positions], self.names)

    def place(self, row: int) -> str:
        return f"row {self.first_row + row + 1}" + f" of {self.name}" * bool(self.name)


def pieces_of(path: Path, is_remote: bool) -> tuple[list[Piece], Parts]:
    """The pieces in row order, and the same as parts: of this process, or of Dask's workers."""
    files = _files_in(path) if path.is_dir() else {"": path}
    most_bytes = _PIECE_BYTES if is_remote else float("inf")
    pieces = [piece for name in files for piece in _cut(files[name].absolute(), name, most_bytes)]
    if not pieces or not pieces[0].names:
        raise ValueError("there are no rows of data")
    pieces = [_in_order_of(pieces[0], piece) for piece in pieces]
    lengths = [piece.n_rows for piece in pieces]
    if not is_remote:
        return pieces, Held(pieces, lengths)
    from tenalgos.io.remote_parts import Remote

    return pieces, Remote.sending(pieces, replace(pieces[0], groups=range(0), n_rows=0), lengths)


def _files_in(folder: Path) -> dict[str, Path]:
    """By their names within it, with part 2 before part 10."""
    if (folder / "_delta_log").is_dir():
        raise ValueError("a Delta table's files hold deleted rows too; export it as plain Parquet")
    files = {file.relative_to(folder).as_posix(): file for file in _walk(folder)}
    if not files:
        raise ValueError("this folder has no Parquet files; give one that has, or a file")
    return {name: files[name] for name in sorted(files, key=_natural)}


def _walk(folder: Path) -> Iterator[Path]:
    """Without the hidden files and the marks, such as `_SUCCESS`, that writers leave."""
    for path in folder.iterdir():
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif path.stat().st_size and _is_parquet(path):
            yield path


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:  # Hive and Athena give their files no suffix
        return path.name.lower().endswith(PARQUET) or file.read(4) == b"PAR1"


def _natural(name: str) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", name)
    return [int(run) if at % 2 else run for at, run in enumerate(runs)], name


@contextmanager
def _opened(path: Path, name: str) -> Iterator[parquet.ParquetFile]:
    with path.open("rb") as file:
        try:
            yield parquet.ParquetFile(file)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{name or 'this'} is no whole Parquet file ({error}); "
                "if it is cut short, copy it again"
            ) from error


def _cut(path: Path, name: str, most_bytes: float) -> Iterator[Piece]:
    """None for a file without rows, whose columns do not matter."""
    with _opened(path, name) as file:
        schema, footer = file.schema_arrow, file.metadata
    pairs = (unquote(folder).partition("=") for folder in name.split("/")[:-1])
    keys = {
        k: None if v == _NO_KEY else v for k, sign, v in pairs if sign and k not in schema.names
    }
    fields = [*schema, *(pa.field(key, pa.string()) for key in keys)]
    positions = [*_index_first(schema), *range(len(schema), len(fields))]
    names = tidy(pa.array([fields[at].name for at in positions], pa.string())).to_pylist()
    check_names(names, name or "the file")
    layout = path, name, keys, names, [fields[at].type for at in positions], positions
    start = first_row = n_rows = n_bytes = 0
    for stop in range(1, footer.num_row_groups + 1):
        group = footer.row_group(stop - 1)
        n_rows += group.num_rows
        n_bytes += max(group.total_byte_size, 8 * group.num_rows * len(names))  # once it is decoded
        if n_rows and (n_bytes >= most_bytes or stop == footer.num_row_groups):
            yield Piece(*layout, range(start, stop), first_row, n_rows)
            start, first_row, n_rows, n_bytes = stop, first_row + n_rows, 0, 0


def _index_first(schema: pa.Schema) -> list[int]:
    """pandas stores its index last. As in its CSV, one with a name leads and one without goes."""
    names = schema.names
    index = [n for n in (schema.pandas_metadata or {}).get("index_columns", []) if n in names]
    kept = [at for at, name in enumerate(names) if not name.startswith(_BARE_INDEX)]
    return sorted(kept, key=lambda at: names[at] not in index)


def _in_order_of(first: Piece, piece: Piece) -> Piece:
    if piece.names == first.names:
        return piece
    if sorted(piece.names) != sorted(first.names):
        one, other = (first, piece) if {*first.names} - {*piece.names} else (piece, first)
        lacking = listing(repr(name) for name in one.names if name not in other.names)
        raise ValueError(
            f"the files' columns differ: {one.name} has {lacking}, and {other.name} has not; "
            "keep only the files of one table in the folder"
        )
    order = [piece.names.index(name) for name in first.names]
    types, positions = ([some[at] for at in order] for some in (piece.types, piece.positions))
    return replace(piece, names=first.names, types=types, positions=positions)
