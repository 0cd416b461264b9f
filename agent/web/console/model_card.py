"""Read a job's model card, which is stored as Markdown, into blocks of plain text."""

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from coordinator.report.document import Heading, ReportBlock, ReportTable

# Links, images and HTML are not enabled, so whatever looks like one stays text.
_PARSER = MarkdownIt("zero").enable(["heading", "table", "escape"])


def parse_model_card(markdown: str) -> list[ReportBlock]:
    """The card's own title is left out."""
    blocks: list[ReportBlock] = []
    for node in SyntaxTreeNode(_PARSER.parse(markdown)).children:
        if node.type == "table":
            header, *rows = (
                [_text(cell) for cell in row.children] for row in node.walk() if row.type == "tr"
            )
            blocks.append(ReportTable(header, rows))
        elif node.type != "heading":
            blocks.append(_text(node))
        elif node.tag != "h1":
            blocks.append(Heading(_text(node)))
    return blocks


def _text(node: SyntaxTreeNode) -> str:
    return "".join(each.content for each in node.walk() if each.type == "text")
