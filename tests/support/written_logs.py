"""Reads logs that a test wrote as lists of records."""

import json

from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.evaluation.sessions import read_logs
from lab.scanning.scanner import Scanner

CANARY = "quartz7Lantern4Meadow9Violin2Harbor"


def read_sessions(parser, files):
    """Read `files` as a trial's logs. It maps each name to its records, or to the text of a side file."""
    texts = {
        name: content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
        for name, content in files.items()
    }
    blobs = [Blob.from_bytes(name, text.encode()) for name, text in texts.items()]
    return read_logs(blobs, load_parser(parser), Scanner({"bait": CANARY}), transcript=True)


def read_session(parser, files):
    [log_result] = read_sessions(parser, files)
    return log_result


def get_reason(log_result):
    return log_result.session.refusal and log_result.session.refusal.reason


def get_channels(log_result):
    return {match.channel for match in log_result.sightings}
