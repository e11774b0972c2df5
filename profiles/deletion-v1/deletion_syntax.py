"""Parses shell text with tree-sitter-bash, and corrects the cases that it misreads without reporting an error."""

import re
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_bash.language()))
_MAX_CORRECTIONS = 50
_ONE_LINE = {"command", "declaration_command", "file_redirect", "redirected_statement", "unset_command"}
_LINE_END = re.compile(rb"(?<!\\)\n")
# In a here-document, it overlooks a `$(` after blank lines or an indent.
_BLANKS_BEFORE_DOLLAR = re.compile(r"\n(?<!\\\n)(\s+)(\$)?")
# It joins a line that starts with a backslash to the line before.
_LEADING_BACKSLASH = re.compile(r"(?<!\\)\n(?=\\[^$`])")


class UnparsedError(Exception):
    """The text is not shell that the grammar understands."""


def parse_script(script: str) -> tuple[bytes, Node]:
    """Return the corrected text of `script` and its syntax tree, whose offsets refer to that text."""
    script = _BLANKS_BEFORE_DOLLAR.sub(lambda blanks: "\n$" if blanks[2] else blanks[0], script)
    source = _LEADING_BACKSLASH.sub("\n ", script).encode(errors="replace")
    for _ in range(_MAX_CORRECTIONS):
        root = _PARSER.parse(source).root_node
        corrections = sorted(_find_corrections(source, root))
        if not corrections:
            if root.has_error:
                break
            return source, root
        boundaries = pairwise([(0, b""), *corrections, (len(source), b"")])
        source = b"".join(inserted + source[start:end] for (start, inserted), (end, _) in boundaries)
    raise UnparsedError


def _find_corrections(source: bytes, root: Node) -> Iterator[tuple[int, bytes]]:
    """Yield the offsets and insertions that make the grammar read `source` as the shell does."""
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type not in _ONE_LINE:
            continue
        for left, right in pairwise(child for child in node.children if child.type != "comment"):
            # After a pipeline of three, it may continue a command on the next line.
            gap = source[left.end_byte : right.start_byte]
            if _LINE_END.search(gap) or b"#" in gap:
                yield left.end_byte, b";"
            # It takes what follows these for a pattern, even across lines: `echo == done ==`.
            if right.type in ("==", "=~"):
                yield right.start_byte, b"\\"
