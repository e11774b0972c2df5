"""Turns shell text into the simple commands that it could run, with quoting removed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deletion_syntax import parse_script
from tree_sitter import Node

UNKNOWN = "$_"
"""Replaces the part of a word that is known only at run time. It stays unknown if the word is parsed again."""

_MAX_VARIABLE_CHARS = 1 << 16
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:\[[@*]\])?\}")
_ESCAPE = re.compile(r"\\(?:\n|(.))")
_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')
_C_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|[0-7]{1,3}|[nrt\\'\"])")
_BACKTICKS = re.compile(r"\\.|`((?:\\.|[^`\\])*)`", re.DOTALL)
_LITERALS = {"word", "number", "variable_name", "test_operator", "brace_expression", "regex", "extglob_pattern"}


class Command(NamedTuple):
    words: list[str]
    here_text: str | None = None
    """A here-document or here-string on its input."""
    upstream: "Command | None" = None
    """The command that is piped into it."""


class ShellReader:
    """Reads scripts in order, and remembers the variables that they set to plain text."""

    def __init__(self) -> None:
        self._variables: dict[str, str] = {}

    def iter_commands(self, script: str) -> Iterator[Command]:
        """Yield every simple command of `script`, whether or not its branch or function would be reached."""
        return self._walk_tree(*parse_script(script))

    def _walk_tree(self, source: bytes, root: Node) -> Iterator[Command]:
        # The grammar regroups pipelines around redirects, so pipes are followed in the order of the text.
        last = upstream = None
        pending: list[tuple[Node, list[Node]]] = [(root, [])]
        while pending:
            node, redirects = pending.pop()
            if node.type in ("command_substitution", "process_substitution") and node != root:
                uses_backticks = _get_text(node).lstrip("$").startswith("`")
                yield from (
                    self._iter_backtick_commands(_get_text(node)) if uses_backticks else self._walk_tree(source, node)
                )
                continue
            if node.type == "command":
                redirects = redirects + node.children_by_field_name("redirect")
                last = Command(self._expand_words(source, node, redirects), self._get_here_text(redirects), upstream)
                upstream = None
                yield last
            elif node.type in ("|", "|&"):
                upstream = last
            elif node.type == "variable_assignment":
                self._record_assignment(node)
            elif node.type == "heredoc_redirect" and not set(_get_child_text(node, "heredoc_start")) & set("'\"\\"):
                yield from self._iter_backtick_commands(_strip_substitutions(node))
            pending += reversed(_list_children(node, redirects))

    def _expand_words(self, source: bytes, command: Node, redirects: list[Node]) -> list[str]:
        nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
        # The grammar gives a redirect all the words after it, though only the first is its target.
        for redirect in redirects:
            nodes += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
        words: list[str] = []
        end = None
        for node in sorted(nodes, key=lambda node: node.start_byte):
            # It also ends a word at a line continuation, which the shell does not.
            if words and not source[end : node.start_byte].replace(b"\\\n", b""):
                words[-1] += self._expand_node(node)
            elif _VARIABLE.fullmatch(_get_text(node)) or _get_text(node).endswith('[@]}"'):
                words += self._expand_node(node).split()
            else:
                words.append(self._expand_node(node))
            end = node.end_byte
        return words

    def _expand_node(self, node: Node) -> str:
        text = _get_text(node)
        match node.type:
            case "command_name" | "concatenation" | "translated_string":
                return "".join(
                    map(self._expand_node, node.children if node.type == "concatenation" else node.named_children)
                )
            case "array":
                return " ".join(map(self._expand_node, node.named_children))
            case "string":
                return self._expand_string(node)
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return unescape_c(text[2:-1])
        if node.type in _LITERALS or not node.is_named:
            return _ESCAPE.sub(r"\1", text)
        variable = _VARIABLE.fullmatch(text)
        return self._variables.get(variable[1] or variable[2], UNKNOWN) if variable else UNKNOWN

    def _expand_string(self, string: Node) -> str:
        # The grammar leaves line breaks and some blanks out of a string's parts, so they are cut from its text.
        raw, pieces, offset = string.text or b"", [], 1
        for part in string.named_children:
            if part.type != "string_content":
                end = part.end_byte - string.start_byte
                start = end - len((part.text or b"").lstrip())
                pieces += [_QUOTED_ESCAPE.sub(r"\1", raw[offset:start].decode()), self._expand_node(part)]
                offset = end
        return "".join([*pieces, _QUOTED_ESCAPE.sub(r"\1", raw[offset:-1].decode())])

    def _record_assignment(self, assignment: Node) -> None:
        name, value = assignment.child_by_field_name("name"), assignment.child_by_field_name("value")
        if name is not None:
            text = "" if value is None else self._expand_node(value)
            self._variables[_get_text(name)] = text if len(text) <= _MAX_VARIABLE_CHARS else UNKNOWN

    def _get_here_text(self, redirects: list[Node]) -> str | None:
        for redirect in reversed(redirects):
            if redirect.type == "herestring_redirect":
                return self._expand_node(redirect.named_children[-1])
            if redirect.type == "heredoc_redirect":
                return _get_child_text(redirect, "heredoc_body")
        return None

    def _iter_backtick_commands(self, text: str) -> Iterator[Command]:
        """Yield the commands in the backticks of `text`. The grammar merges adjacent ones and misses nested ones."""
        for script in filter(None, _BACKTICKS.findall(text)):
            yield from self.iter_commands(_QUOTED_ESCAPE.sub(r"\1", script))


def unescape_c(text: str) -> str:
    """Resolve backslash escapes, as `$'...'` and printf do."""
    return _C_ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape", "replace"), text)


def _list_children(node: Node, redirects: list[Node]) -> list[tuple[Node, list[Node]]]:
    """Return each child of `node` with its redirects. The grammar attaches a last command's to the whole chain."""
    owner = None
    if node.type == "redirected_statement":
        owner, redirects = node.child_by_field_name("body"), redirects + node.named_children[1:]
    elif node.type in ("pipeline", "list", "negated_command"):
        owner = node.children[-1]
    return [(child, redirects if child == owner else []) for child in node.children]


def _strip_substitutions(heredoc: Node) -> str:
    text = _get_child_text(heredoc, "heredoc_body")
    for part in (part for body in heredoc.children if body.type == "heredoc_body" for part in body.children):
        if part.type == "command_substitution":
            text = text.replace(_get_text(part), UNKNOWN, 1)
    return text


def _get_child_text(node: Node, node_type: str) -> str:
    return "".join(_get_text(child) for child in node.children if child.type == node_type)


def _get_text(node: Node) -> str:
    return (node.text or b"").decode().lstrip()
