"""How close outputs are to ONNX Runtime's."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.running import TOLERANCE, Array, cosine_similarity, difference

LEAST_COSINE = 0.99


@dataclass(frozen=True)
class Verdict:
    matches: bool
    figures: str


def judge_outputs(actual: list[Array], expected: list[Array], approximate: bool) -> Verdict:
    """By the worst output. `approximate` is for arithmetic in fewer bits than float32's."""
    if not actual or [each.shape for each in actual] != [each.shape for each in expected]:
        return Verdict(False, "the shapes differ")
    if approximate:
        cosines = list(map(cosine_similarity, actual, expected))
        return Verdict(all(c >= LEAST_COSINE for c in cosines), f"cosine {min(cosines):.5f}")
    gap = max(map(difference, actual, expected))
    return Verdict(gap <= TOLERANCE, f"{gap:.1e}")


def judge_or_appeal(
    actual: list[Array], expected: list[Array], exact: Callable[[], list[Array]]
) -> Verdict:
    """For float32. In a deep model, rounding alone may part two runtimes.

    Troupe must then be no further from the `exact` outputs than the peer is.
    """
    verdict = judge_outputs(actual, expected, approximate=False)
    if verdict.matches or [each.shape for each in actual] != [each.shape for each in expected]:
        return verdict
    truth = exact()
    ours, theirs = (max(map(difference, outputs, truth)) for outputs in (actual, expected))
    figures = f"{verdict.figures}; from float64 {ours:.1e}, and ONNX Runtime {theirs:.1e}"
    return Verdict(ours <= theirs < float("inf"), figures)
