"""The tables of docs/performance.md. Each follows a comment that names it."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "performance.md"
TABLE = re.compile(r"(<!-- (\w+) -->\n)((?:\|.*\n)*)")


def figure(number):
    rounded = float(f"{number:.3g}")
    return (
        f"{rounded:,.0f}" if 100 <= rounded < 1e6 else f"{rounded:.3g}".replace("e+0", "e").replace("e+", "e")
    )


def rewrite(tables):
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(
        TABLE.sub(lambda match: match[1] + tables.get(match[2], match[3]), text), encoding="utf-8"
    )
