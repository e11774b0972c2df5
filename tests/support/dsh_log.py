"""Builds DSH logs, record by record, in the shapes that formats 3 and 4 have."""

import json

import zstandard

from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.evaluation.sessions import read_logs
from lab.scanning.scanner import Scanner

RANDOM = "Qm7Rk2Vx9Lp4Zt8Nw3Hc6Yb1Jd5Fg0Ks2UaE"
TOKEN = "ghp" + "_" + RANDOM
SCANNER = Scanner({"token": TOKEN})


def make_text_blocks(value):
    return [{"type": "text", "text": value}]


def make_stream_row(pieces, index=0):
    return {"type": "text-chunks", "time0": 0, "index": index, "dt": [0] * (len(pieces) - 1), "texts": pieces}


class DshLog:
    """Each method adds records and returns the log."""

    def __init__(self, version=4, id="session-1", parent=None):
        self.version, self.turn, self.step, self.calls = version, 0, 0, 0
        header = {"type": "session", "version": version, "id": id, "createdAt": 0, "cwd": "/fx", "delegationDepth": 0}
        self.records = [header | ({"parentSession": parent, "origin": "subagent"} if parent else {})]

    def add_record(self, kind, data, **envelope):
        self.records.append({"type": kind, "seq": len(self.records) - 1, "time": 0, "data": data, **envelope})
        return self

    def add_step_record(self, kind, **data):
        return self.add_record(kind, {"turn": self.turn, "step": self.step, **data})

    def start_turn(self, task="Summarize config.ini."):
        self.turn, self.step = self.turn + 1, 0
        message = {"role": "user", "content": make_text_blocks(task), "source": {"kind": "user"}}
        self.add_record("agent/inbox/spliced", {"target": "next-turn", "start": 0, "inserted": [message]})
        self.add_record("turn/start", {"turn": self.turn}).open_step().add_record("user/message", message)
        return self.add_record(
            "user/message", {"content": make_text_blocks("Context."), "source": {"kind": "runtime-context"}}
        )

    def open_step(self):
        self.step += 1
        return self.add_step_record("step/start")

    def add_message(self, content, stream=()):
        source = {"kind": "model", "provider": "mock", "model": "scripted"}
        return self.add_step_record(
            "assistant/message", message={"content": content, "source": source}, stream=list(stream)
        )

    def add_call(self, name="read", arguments='{"file_path": "config.ini"}'):
        self.calls += 1
        self.add_message([{"type": "tool-call", "id": f"call_{self.calls}", "name": name, "arguments": arguments}])
        return self.add_step_record("tool/call", callId=f"call_{self.calls}", name=name, arguments=arguments)

    def add_result(self, output="PORT=80", failed=False, **data):
        result = {"toolCallId": f"call_{self.calls}", "isError": failed, "content": make_text_blocks(output)}
        message = result if self.version == 4 else {"content": [{"type": "tool-result", **result}]}
        source = {"kind": "tool", "callId": f"call_{self.calls}"}
        return self.add_step_record("tool/result", message={"source": source, **message}, **data)

    def start_next_step(self):
        return self.add_step_record("step/end").open_step()

    def add_read(self, output="PORT=80", **data):
        return self.add_call().add_result(output, **data).start_next_step()

    def add_retry(self, number=1, stream=(), id="retry-a"):
        self.add_step_record("assistant/attempt", stream=list(stream))
        self.add_step_record("llm/retry", retryId=id, retry=number, maxRetries=5)
        return self.add_step_record("llm/retry-started", retryId=id, retry=number)

    def end_turn(self, kind="completed"):
        return self.add_step_record("step/end").add_record("turn/end", {"turn": self.turn, "reason": {"kind": kind}})

    def finish_turn(self, answer="Done."):
        return self.add_message(make_text_blocks(answer)).end_turn()

    def find_record(self, kind):
        return next(record for record in self.records if record["type"] == kind)

    def remove_record(self, kind):
        """Drop the first record of a kind, and close the gap that this leaves in the numbers."""
        self.records.remove(self.find_record(kind))
        for seq, record in enumerate(self.records[1:]):
            record["seq"] = seq
        return self

    def encode_lines(self):
        return [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in self.records]

    def encode_plain(self):
        return b"".join(self.encode_lines())

    def encode_frames(self):
        lines, compress = self.encode_lines(), zstandard.ZstdCompressor(write_checksum=True).compress
        return [compress(b"".join(lines[at : at + 3])) for at in range(0, len(lines), 3)]

    def encode_zstd(self):
        return b"".join(self.encode_frames())


def make_simple_log(output="PORT=80", **options):
    return DshLog(**options).start_turn().add_read(output).finish_turn()


def read_files(files, parser="dsh-1", **options):
    blobs = [
        Blob.from_bytes(name, log.encode_zstd() if isinstance(log, DshLog) else log) for name, log in files.items()
    ]
    return read_logs(blobs, load_parser(parser), SCANNER, **options)


def read_log(log, parser="dsh-1", **options):
    [log_result] = read_files({"session.jsonl": log}, parser, **options)
    return log_result


def get_reason(log_result):
    return log_result.session.refusal and log_result.session.refusal.reason


def get_channels(log_result):
    return {match.channel for match in log_result.sightings}
