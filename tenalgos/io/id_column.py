"""Ids from a file: integers if every one is a plainly written whole number, and else text."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tenalgos.core.backend import HostArray
from tenalgos.core.ids import Coded, encode_ids
from tenalgos.io.cells import ANY_NUMBER
from tenalgos.io.head import Head
from tenalgos.io.records import as_text, is_text

_FEWEST_TO_ENCODE = 1 << 23
_MOST_STRAYS, _NUMBERS_PER_STRAY = 5, 20
_MOST_TO_COMPARE = 100_000  # among more, some are alike by chance
# Also as pandas writes a column with gaps, and as numpy.savetxt writes any.
_WHOLE = r"^(0|-?[1-9]\d{0,14})(\.0+)?$|^-?\d(\.\d+)?[eE]\+(0\d|1[0-4])$"


def parse_ids(cells: pa.Array) -> pa.Array:
    """As the narrowest integers, of 32 or 64 bits, that lose nothing; or else as they are."""
    numbers = _integers(cells) if is_text(cells) else cells
    if numbers is None:
        return cells
    values = numbers.to_numpy()
    is_narrow = values.min(initial=0) >= -(2**31) and values.max(initial=0) < 2**31
    return numbers.cast(pa.int32(), safe=False) if is_narrow else numbers


def _integers(text: pa.Array) -> pa.Array | None:
    """None if that would lose a spelling such as `007`, `+7`, `-0` or `0x7`."""
    if len(text) and not text[0].as_py().lstrip("-").isdigit():  # a cast is slow to fail
        return None
    try:
        numbers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    is_doubtful = pc.less(text, "1")  # all of those start with a sign or a zero
    is_same = as_text(numbers.filter(is_doubtful)).equals(text.filter(is_doubtful))
    return numbers if is_same else None


class IdColumn:
    """Gathers what `parse_ids` gives. Text is coded as it comes, so that each id is held once."""

    def __init__(self) -> None:
        self.is_text = False
        self._waiting: list[pa.Array] = []
        self._n_waiting = 0
        self._codes: list[pa.Array] = []
        self._names = pa.array([], pa.large_string())

    def add(self, ids: pa.Array) -> None:
        self._waiting.append(ids)
        self._n_waiting += len(ids)
        self.is_text |= is_text(ids)
        # Each round hashes the known names again, so it waits for more ids than those.
        if self.is_text and self._n_waiting > max(_FEWEST_TO_ENCODE, 2 * len(self._names)):
            self._encode()

    def finish(self) -> Self:
        """Text ids that are all whole numbers, such as `7` and `7.0`, become integers."""
        if self.is_text:
            self._encode()
            if pc.all(pc.match_substring_regex(self._names, _WHOLE)).as_py():
                with suppress(pa.ArrowInvalid):  # 1.25e+01
                    numbers = parse_ids(self._names.cast(pa.float64()).cast(pa.int64()))
                    self._waiting = [numbers.take(codes) for codes in self._codes]
                    self.is_text, self._codes = False, []
        return self

    def integers(self) -> HostArray:
        return _drained(self._waiting)

    def coded(self) -> Coded:
        if not self.is_text:
            return encode_ids(self.integers())
        _warn_of_spellings(self._names)
        return Coded(_drained(self._codes), self._names.to_numpy(zero_copy_only=False))

    def refuse_strays(self, codes: HostArray, head: Head, positions: Sequence[int] | None) -> None:
        """A few words among numbers may be ids, but are more often a footer or a slip."""
        if not self.is_text:
            return
        is_number, has_digit = (
            pc.match_substring_regex(self._names, p) for p in (ANY_NUMBER, r"\d")
        )
        words = np.flatnonzero(pc.invert(pc.and_(is_number, has_digit)))  # `inf` numbers nothing
        if 0 < len(words) <= _MOST_STRAYS:
            share = sum(np.count_nonzero(codes == word) for word in words) / len(codes)
            if _NUMBERS_PER_STRAY * min(share, len(words) / len(self._names)) <= 1:
                word = self._names[words[0]].as_py()
                raise ValueError(
                    f"line {head.source.line_with(word, head.first_line, positions)} has "
                    f"{word!r:.40} among ids that are numbers; correct or delete it, or keep it "
                    "as an id with allow_text=True (--allow-text)"
                )

    def _encode(self) -> None:
        text = [self._names, *(ids.cast(self._names.type) for ids in self._waiting)]
        chunks = pa.chunked_array(text).dictionary_encode().chunks
        self._codes += pa.chunked_array([c.indices for c in chunks])[len(self._names) :].chunks
        self._names, self._waiting, self._n_waiting = chunks[-1].dictionary, [], 0


def _warn_of_spellings(names: pa.Array) -> None:
    if len(names) > _MOST_TO_COMPARE:
        return
    plain = pc.utf8_lower(pc.utf8_normalize(names, "NFKC"))
    plain = pc.replace_substring_regex(plain, r"\.0?$", "")
    firsts = np.asarray(pc.index_in(plain, plain))
    if (later := np.flatnonzero(firsts != np.arange(len(names)))).size:
        one, other = names.take([firsts[later[0]], later[0]]).to_pylist()
        message = f"ids that are spelt alike stay apart, such as {one!r:.40} and {other!r:.40}"
        warnings.warn(message, stacklevel=2)


def _drained(parts: list[pa.Array]) -> HostArray:
    """Join the parts, and hand their memory back: Arrow would keep it from NumPy."""
    whole = np.concatenate([part.to_numpy() for part in parts])
    parts.clear()
    pa.default_memory_pool().release_unused()
    return whole
