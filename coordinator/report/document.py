"""A document as a list of blocks, and its two forms. All text in it stays text."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from coordinator.evaluation import POOLED

METRIC_NAMES = {
    "linear_kappa": "Linear kappa",
    "quadratic_kappa": "Quadratic kappa",
    "auc": "AUC, dense",
    "distance": "Distance",
    "squared_distance": "Squared distance",
}
FEW = 30
TOO_FEW = (
    f"An interval from fewer than {FEW} patients is often too narrow, and can even have no width."
)
INTERVALS = "Intervals are 95%, from 1,000 samples in which each site resamples its patients."


@dataclass(frozen=True)
class Heading:
    heading: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Plot:
    description: str
    svg: bytes

    @property
    def encoded(self) -> str:
        return b64encode(self.svg).decode()


Block = str | Heading | Table | Plot


def scope_name(scope: str) -> str:
    return "All sites" if scope == POOLED else scope


def as_html(title: str, blocks: Sequence[Block]) -> bytes:
    from jinja2 import Environment, PackageLoader

    pages = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
    return (
        pages.get_template("page.html").render(title=title, blocks=blocks).encode(errors="replace")
    )


def as_markdown(title: str, blocks: Sequence[Block]) -> bytes:
    """Without the plots."""
    return ("\n\n".join([f"# {_literal(title)}", *_paragraphs(blocks)]) + "\n").encode(
        errors="replace"
    )


def _paragraphs(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, str):
            yield _literal(block)
        elif isinstance(block, Heading):
            yield f"## {_literal(block.heading)}"
        elif isinstance(block, Table):
            rows = [block.header, ["---"] * len(block.header), *block.rows]
            yield "\n".join(f"| {' | '.join(map(_literal, row))} |" for row in rows)


def _literal(value: object) -> str:
    text = "-" if value is None else " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
