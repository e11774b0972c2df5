"""Kingfisher's rule set, adjusted for redaction, as a function from text to the spans of its secrets."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import kingfisher_sdk
from kingfisher_sdk import Finding, Rules, Scanner

Span = tuple[int, int]
"""Offsets in UTF-8 bytes, the end excluded."""

# Meant to drop three literals. Without the group it drops every secret that holds `false` or ends in `null`.
_LOOSE_FILTER = "(?i)^true|false|null$"
_EXACT_FILTER = "(?i)^(?:true|false|null)$"

# Secrets that Kingfisher does not report, as it takes them for parts of another finding.
_HIDDEN_SECRETS = {
    "betterleaks.alibaba-sts-security-token",
    "betterleaks.aws-secret-access-key",
    "betterleaks.exoscale-api-secret",
    "betterleaks.ovh-consumer-key",
    "betterleaks.polymarket-api-secret",
    "betterleaks.polymarket-passphrase",
}
# Without their key id, these match any long word or digest after `key =`.
_TOO_LOOSE_ALONE = {"betterleaks.alibaba-secret-key", "betterleaks.alibaba-sts-access-key-secret"}

# Validation and revocation are left out, so that nothing loaded here knows how to send a secret anywhere.
_DETECTION_FIELDS = (
    "id",
    "name",
    "pattern",
    "path",
    "confidence",
    "visible",
    "min_entropy",
    "pattern_requirements",
    "depends_on_rule",
    "betterleaks_filter",
    "betterleaks_secret_group",
)


class RuleSet:
    """The compiled rules. A cold `cache` directory is filled, which takes seconds; a warm one is only read."""

    def __init__(self, cache: Path) -> None:
        source_checksum = zlib.crc32(Path(__file__).read_bytes())
        catalog_path = cache / f"rules-{kingfisher_sdk.__version__}-{source_checksum:08x}.yml"
        compiled = cache / "compiled"
        if not catalog_path.exists():
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_catalog(Rules(cache_dir=compiled), catalog_path)
        self._scanner = Scanner(Rules([catalog_path], builtins=False, cache_dir=compiled))

    def list_findings(self, data: bytes) -> list[Finding]:
        """Return the secrets in `data`, in no order. `lab review --secrets` also calls this."""
        return [finding for finding in self._scanner.scan(data) if finding.visible]

    def find_spans(self, data: bytes) -> list[Span]:
        """Return the spans of the secrets in `data`, in no order. Spans may overlap."""
        secrets = (finding.location for finding in self.list_findings(data))
        return [(location["start_offset"], location["end_offset"]) for location in secrets]


def _adjust_rule(detail: dict[str, Any]) -> dict[str, Any]:
    """Return the rule for `detail`, changed to report a secret even without the id that validation needs."""
    rule = {field: detail[field] for field in _DETECTION_FIELDS}
    rule["visible"] |= rule["id"] in _HIDDEN_SECRETS
    if rule["id"] not in _TOO_LOOSE_ALONE:
        rule["depends_on_rule"] = []
    return rule


def _write_catalog(builtin_rules: Rules, path: Path) -> None:
    rules = [_adjust_rule(builtin_rules.detail(rule["id"])) for rule in builtin_rules.metadata()]
    partial_path = path.with_suffix(f".{os.getpid()}")
    partial_path.touch(mode=0o600)
    partial_path.write_text(json.dumps({"rules": rules}).replace(_LOOSE_FILTER, _EXACT_FILTER), encoding="ascii")
    partial_path.replace(path)
