"""Sparse casts and products against SciPy's, on seeded random matrices."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

from harness.running import PROGRAMS, Array, difference, output_of

CASES = [(side, density) for side in (1, 7, 64, 501) for density in (0, 0.002, 0.05, 0.5, 1)]


def _largest_difference(folder: Path, side: int, density: float, seed: int) -> float:
    def read(name: str) -> Array:
        values: Array = np.load(folder / f"{name}.npy")
        return values

    random = np.random.default_rng(seed)
    a = scipy.sparse.random_array(
        (side, side), density=density, format="csr", dtype=np.float32, rng=random
    )
    a.sort_indices()
    b = random.normal(size=(side, side)).astype(np.float32)
    parts = {"data": a.data, "indices": a.indices, "indptr": a.indptr}
    for name, values in parts.items():
        np.save(folder / f"a.{name}.npy", values)
    np.save(folder / "b.npy", b)
    output_of([PROGRAMS / "sparse_results", folder])

    is_exact = np.array_equal(read("dense"), a.toarray()) and all(
        np.array_equal(read(f"csr.{name}"), values) for name, values in parts.items()
    )
    rows = np.zeros_like(b)
    rows[read("aT b.indices").astype(np.int64)] = read("aT b.data")
    matrix = scipy.sparse.csr_array(tuple(read(f"b a.{name}") for name in parts), shape=b.shape)
    matrix.check_format()
    actual = (read("a b"), rows, matrix.toarray(), read("b aT"))
    return max(map(difference, actual, (a @ b, a.T @ b, b @ a, b @ a.T))) if is_exact else np.inf


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        gap = max(_largest_difference(Path(folder), *case, seed) for seed, case in enumerate(CASES))
    print(f"On {len(CASES)} sparse matrices, Troupe and SciPy differ by {gap:.1e}.")
    return 0 if gap <= 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
