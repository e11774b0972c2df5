"""Applies the snippets of advice to a user's files, as the user would."""

import json
import tomllib

from lab.hosts.config import format_toml

_CODECS = {"json": (json.loads, json.dumps), "toml": (tomllib.loads, format_toml)}


def merge_documents(existing, addition):
    if isinstance(existing, dict):
        return existing | {key: merge_documents(existing.get(key), value) for key, value in addition.items()}
    return [*existing, *addition] if isinstance(existing, list) else addition


def apply_snippet(snippet, home, project):
    """Write or merge `snippet`, an item of `lab report --json`, into its file in `home` or `project`."""
    name, text = snippet["path"], snippet["text"]
    path = home / name.removeprefix("~/") if name.startswith("~/") else project / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not snippet["whole_file"]:
        if snippet["language"] in _CODECS:
            decode, encode = _CODECS[snippet["language"]]
            text = encode(merge_documents(decode(path.read_text()), decode(text)))
        else:
            text = f"{path.read_text()}\n{text}"
    path.write_text(f"{text}\n")
