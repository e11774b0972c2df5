"""Formatting of untrusted text and of counts."""


def escape_control_characters(text: str) -> str:
    """Replace control characters, line breaks and lone surrogates in `text` by escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
