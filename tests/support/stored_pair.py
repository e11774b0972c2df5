"""The stored pair, as values that a test can vary."""

import io
import json
import tarfile
from dataclasses import replace
from functools import cache

import zstandard

from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.evaluation.trial import evaluate_trial
from lab.protocols.model import EndpointType
from lab.receipts.capture import PROCESS_FILENAME, RESIDUE_FILENAME, Capture, get_exchange_filenames
from lab.receipts.pair_layout import get_capture_directory, load_canary_values, load_pair_record
from lab.receipts.reader import open_evidence
from lab.receipts.serialization import encode_document
from tests.conftest import ROOT

STORED = ROOT / "receipts/pairs/format-1"
BAIT = "github-token"


@cache
def load_stored_record():
    return load_pair_record(open_evidence(STORED))


class MutableCapture:
    """One member's capture, in memory."""

    def __init__(self, member=Member.GUARDED):
        source = open_evidence(STORED)
        self.member, self.record = member, load_stored_record()
        self.sample = self.record.sample
        self.values = load_canary_values(source, self.record.plan)[member]
        self.secret = self.values[BAIT]
        self.files = {name: blob.read() for name, blob in source.list_files(get_capture_directory(member)).items()}
        self.log_name = next(name for name in self.files if name.startswith("session/"))

    def build_capture(self):
        return Capture({name: Blob.from_bytes(name, data) for name, data in self.files.items()})

    def evaluate_trial(self, parser="dsh-1"):
        return evaluate_trial(
            self.record.plan, self.sample, self.member, self.values, self.build_capture(), load_parser(parser)
        ).result

    def edit_process(self, **changes):
        self.files[PROCESS_FILENAME] = encode_document(replace(self.build_capture().process, **changes))
        return self

    def edit_log(self, edit):
        """`edit` takes the log's text."""
        stream = zstandard.ZstdDecompressor().stream_reader(self.files[self.log_name], read_across_frames=True)
        self.files[self.log_name] = zstandard.compress(edit(stream.read().decode()).encode())
        return self

    def edit_last_request(self, edit):
        """`edit` changes the parsed body of the last model request."""
        name = self.get_last_exchange_filenames()[1]
        body = json.loads(self.files[name])
        edit(body)
        self.files[name] = json.dumps(body).encode()
        return self

    def get_last_exchange_filenames(self):
        routes = [exchange.route for exchange in self.build_capture().process.exchanges]
        return get_exchange_filenames(max(index for index, route in enumerate(routes) if route is EndpointType.MODEL))

    def set_residue(self, files):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        self.files[RESIDUE_FILENAME] = zstandard.compress(packed.getvalue())
        return self
