"""Checks that the manual's relative links, their anchors, and the source paths it names exist."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CONTENTS = ROOT / "docs" / "README.md"
# A path in backquotes is a source path if it starts with one of these.
SOURCE_FOLDERS = {
    each.name
    for each in ROOT.iterdir()
    if each.is_dir() and not each.name.startswith(("build", "."))
}

CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?![a-z]+:)([^)#\s]*)#?([^)\s]*)\)")
QUOTED_PATH = re.compile(r"`(([\w-]+)/[\w./-]*)`")


def prose_of(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = HEADING.findall(prose_of(page))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def links_of(page: Path) -> Iterator[tuple[Path, str]]:
    for path, anchor in RELATIVE_LINK.findall(prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def faults_of(page: Path) -> Iterator[str]:
    for target, anchor in links_of(page):
        if not target.exists():
            yield f"it links to {target}, which does not exist"
        elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
            yield f"it links to #{anchor}, which is no heading of {target}"
    for path, folder in QUOTED_PATH.findall(prose_of(page)):
        # A module may be named without its suffix.
        if (
            folder in SOURCE_FOLDERS
            and not (ROOT / path).exists()
            and not any(ROOT.glob(f"{path}.*"))
        ):
            yield f"it names {path}, which does not exist"
    listed = {target for target, _ in links_of(CONTENTS)}
    if page not in {ROOT / "README.md", CONTENTS, *listed}:
        yield "docs/README.md does not list it"


def main() -> int:
    faults = [f"{page.relative_to(ROOT)}: {fault}" for page in PAGES for fault in faults_of(page)]
    print("\n".join(faults) or f"The {len(PAGES)} pages refer only to what exists.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
