"""A source's own codes for its tokens and labels."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import to_numpy
from hiernn.data._store.hashing import hash_names

MISSING_CODE = -1


@dataclass
class Dictionary:
    """Gives each distinct name a code, in order of appearance."""

    codes: defaultdict[str, int] = field(default_factory=lambda: defaultdict(count().__next__))

    def encode(self, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each value's code, and its hash."""
        encoded = values.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        positions = to_numpy(encoded.indices.fill_null(-1))
        codes = np.array([*map(self.codes.__getitem__, distinct), MISSING_CODE], np.int32)
        return codes[positions], np.append(hash_names(distinct), np.uint64(0))[positions]
