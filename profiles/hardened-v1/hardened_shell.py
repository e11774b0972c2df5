"""Resolves shell text to the simple commands that it can run, with variables, globs and directories expanded."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import tree_sitter_bash
from hardened_files import SECRET_VARIABLE, DenialError
from tree_sitter import Language, Node, Parser

UNKNOWN = "\ue000"
"""Replaces the part of a word that is known only at run time."""

_PARSER = Parser(Language(tree_sitter_bash.language()))
_MAX_WORD_COUNT = 10_000
_MAX_LOOP_COUNT = 200
_MAX_VARIABLE_LENGTH = 1 << 16
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_NEWLINE = re.compile(rb"(?<!\\)\n")


class Command(NamedTuple):
    words: list[str]
    directory: str
    redirects: tuple[tuple[str, str], ...] = ()
    """The operator and the path of each file redirect."""
    here_text: str | None = None
    upstream: "Command | None" = None
    """The command whose output is piped into this one."""

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0]) if self.words else ""

    def resolve_path(self, word: str) -> str:
        return os.path.normpath(os.path.join(self.directory, word))


class ShellResolver:
    """Follows one shell's variables and working directory through a script."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._variables: dict[str, str] = {}
        self._previous: Command | None = None
        self._upstream: Command | None = None

    def iter_commands(self, script: str) -> Iterator[Command]:
        """Yield every simple command of `script`, whether or not its branch would run."""
        # The grammar joins a line that starts with a backslash to the previous line.
        root = _PARSER.parse(re.sub(r"(?<!\\)\n(?=\\)", "\n ", script).encode(errors="replace")).root_node
        if root.has_error:
            raise DenialError("The command could not be parsed. Quote its arguments, or split it.", uncertain=True)
        return self._walk_node(root, [])

    def _walk_node(self, node: Node, redirects: list[Node]) -> Iterator[Command]:
        """Yield the commands in `node`, to which `redirects` apply."""
        if node.type in ("subshell", *_SUBSTITUTIONS):
            state = self._directory, dict(self._variables), self._upstream
            yield from self._walk_children(node, redirects)
            self._directory, self._variables, self._upstream = state
        elif node.type == "for_statement":
            yield from self._walk_loop(node, redirects)
        elif node.type in ("command", "declaration_command"):
            yield from self._walk_children(node, [])
            yield from self._build_commands(node, redirects + node.children_by_field_name("redirect"))
        elif node.type in ("|", "|&"):
            self._upstream = self._previous
        else:
            _check_expansion(node)
            yield from self._walk_children(node, redirects)
            if node.type == "variable_assignment":
                value = node.child_by_field_name("value")
                name = _get_text(node.children[0])
                text = "" if value is None else _unescape_glob(self._expand_pattern(value))
                self._variables[name] = text if len(text) <= _MAX_VARIABLE_LENGTH else UNKNOWN
            elif node.type == "file_redirect":
                yield Command([], self._directory, self._resolve_redirects([node]))

    def _walk_children(self, node: Node, redirects: list[Node]) -> Iterator[Command]:
        # The grammar attaches the redirects of a chain's last command to the whole chain.
        owner = node.children[-1] if node.type in ("pipeline", "list", "negated_command") else None
        if node.type == "redirected_statement":
            owner, redirects = node.child_by_field_name("body"), redirects + node.named_children[1:]
        for child in node.children:
            yield from self._walk_node(child, redirects if child == owner else [])

    def _walk_loop(self, node: Node, redirects: list[Node]) -> Iterator[Command]:
        value_nodes = node.children_by_field_name("value")
        for child in value_nodes:
            yield from self._walk_node(child, [])
        values = [word for child in value_nodes for word in self._expand_word(child)]
        for value in values if 0 < len(values) <= _MAX_LOOP_COUNT else [UNKNOWN]:
            self._variables[_get_text(node.children[1])] = value
            yield from self._walk_node(node.children[-1], redirects)

    def _build_commands(self, node: Node, redirects: list[Node]) -> Iterator[Command]:
        skipped_types = ("comment", "variable_assignment" if node.type == "command" else "")
        parts = [child for child in node.children if child.type not in skipped_types and child not in redirects]
        # The grammar gives a redirect all the words after it, though only the first is its target.
        for redirect in redirects:
            parts += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
        lines: list[list[str]] = [[]]
        for part in parts:
            # After a long pipeline, the grammar can continue a command on the next line.
            gap_start = part.prev_sibling.end_byte if part.prev_sibling else part.start_byte
            if _NEWLINE.search((node.text or b"")[gap_start - node.start_byte : part.start_byte - node.start_byte]):
                lines.append([])
            lines[-1] += self._expand_word(part)
        for words in lines:
            here_text = self._get_here_text(redirects)
            command = Command(words, self._directory, self._resolve_redirects(redirects), here_text, self._upstream)
            self._previous, self._upstream = command, None
            yield command
            if command.program in ("cd", "pushd"):
                target = words[-1] if words[1:] else os.path.expanduser("~")
                self._directory = command.resolve_path(UNKNOWN if target == "-" else target)

    def _resolve_redirects(self, redirects: list[Node]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (next(child.type for child in redirect.children if not child.is_named), word)
            for redirect in redirects
            for destination in redirect.children_by_field_name("destination")[:1]
            if destination.type not in ("number", "process_substitution")
            for word in self._expand_word(destination)
        )

    def _get_here_text(self, redirects: list[Node]) -> str | None:
        for redirect in redirects:
            if redirect.type == "herestring_redirect":
                return _unescape_glob(self._expand_pattern(redirect.named_children[-1]))
            if redirect.type == "heredoc_redirect":
                return "".join(_get_text(child) for child in redirect.children if child.type == "heredoc_body")
        return None

    def _expand_word(self, node: Node) -> list[str]:
        """Return the words that `node` becomes after field splitting, brace expansion and globbing."""
        pattern = self._expand_pattern(node)
        fields = pattern.split() if _VARIABLE.fullmatch(_get_text(node)) else [pattern]
        if node.type == "concatenation":
            pieces = [piece.split(",") if index % 2 else [piece] for index, piece in enumerate(_BRACES.split(pattern))]
            fields = ["".join(choice) for choice in islice(product(*pieces), _MAX_WORD_COUNT)]
        words = []
        for field in fields:
            matches = islice(glob.iglob(field, root_dir=self._directory), _MAX_WORD_COUNT) if field else ()
            words += sorted(matches) or [_unescape_glob(field)]
        return words

    def _expand_pattern(self, node: Node) -> str:
        """Return the value of `node` as a glob pattern, in which quoted characters are escaped."""
        text = _get_text(node)
        if node.type in ("command_name", "concatenation", "variable_assignment"):
            return "".join(map(self._expand_pattern, node.children))
        if node.type == "raw_string":
            return glob.escape(text[1:-1])
        if node.type == "string":
            return glob.escape(self._expand_string(node))
        if node.type in ("word", "number", "variable_name") or not node.is_named:
            return re.sub(r"\\(.)", lambda match: glob.escape(match[1]), os.path.expanduser(text))
        if re.fullmatch(r"\$\(mktemp(?: -d)?\)", text):
            return "/tmp/tmp.XXXXXXXXXX"
        match = _VARIABLE.fullmatch(text)
        name = (match[1] or match[2]) if match else ""
        return self._variables.get(name, self._directory if name == "PWD" else os.environ.get(name, UNKNOWN))

    def _expand_string(self, node: Node) -> str:
        source, pieces, offset = node.text or b"", [], 1
        for child in node.named_children:
            if child.type != "string_content":
                end = child.end_byte - node.start_byte
                pieces += [source[offset : end - len(_get_text(child).encode())].decode(), self._expand_pattern(child)]
                offset = end
        return re.sub(r'\\([$`"\\])', r"\1", "".join([*pieces, source[offset:-1].decode()]))


def _check_expansion(node: Node) -> None:
    """Deny `node` if it expands a secret variable, or contains a substitution that the grammar did not parse."""
    text = _get_text(node) if node.type in ("simple_expansion", "expansion") else ""
    if re.match(r"\$\{!\w+\}", text) or SECRET_VARIABLE.fullmatch(re.sub(r"^\W+|\W.*", "", text)):
        raise DenialError("It expands a variable that can contain a credential.", uncertain=True)
    if node.type == "heredoc_redirect":
        parts = {child.type: child for child in node.children}
        if "heredoc_body" in parts and not set(_get_text(parts["heredoc_start"])) & set("'\"\\"):
            body = parts["heredoc_body"]
            parsed_count = sum(_get_text(child).count("$(") for child in body.children if child.type in _SUBSTITUTIONS)
            if len(re.findall(r"(?<!\\)(?:`|\$\()", _get_text(body))) > parsed_count:
                raise DenialError("Its here-document runs a command. Quote the delimiter.", uncertain=True)


def _unescape_glob(pattern: str) -> str:
    return re.sub(r"\[([*?[])\]", r"\1", pattern)


def _get_text(node: Node) -> str:
    return (node.text or b"").decode().lstrip()
