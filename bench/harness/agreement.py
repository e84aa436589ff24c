"""How close outputs are to ONNX Runtime's."""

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
