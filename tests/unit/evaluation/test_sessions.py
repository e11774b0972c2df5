import base64
import gzip

from lab.evaluation.log_scanner import MAX_MATCHES
from tests.support.dsh_log import TOKEN, DshLog, get_channels, get_reason, make_simple_log, read_files, read_log


def test_no_blobs_give_no_result():
    assert read_files({}) == []


def test_unattached_file_is_searched_with_first_session():
    [log_result] = read_files({"a/log": make_simple_log(), "notes.txt": TOKEN.encode()})
    assert [(each.channel, each.file, each.record) for each in log_result.sightings] == [("session", "notes.txt", None)]


def test_files_without_log_are_refused_and_searched():
    [log_result] = read_files({"a.txt": b"words", "b.txt": TOKEN.encode()})
    assert not log_result.session.recognized
    assert "host-output" in get_channels(log_result)


def test_truncated_side_file_refuses_session():
    [log_result] = read_files(
        {"session-1/log": make_simple_log(), "session-1/out.gz": gzip.compress(b"words" * 99)[:-9]}
    )
    assert (get_reason(log_result), log_result.session.refusal.file) == ("MALFORMED_LOG", "session-1/out.gz")


def test_foreign_jsonl_is_unsupported_format():
    assert get_reason(read_log(b'{"level": "info"}\n')) == "UNSUPPORTED_FORMAT"


def test_newest_generation_is_parsed_and_all_are_searched():
    [log_result] = read_files(
        {"s/session.jsonl": make_simple_log(TOKEN, version=0), "s/session.v4.jsonl": make_simple_log()}
    )
    assert (log_result.session.path, get_reason(log_result), get_channels(log_result)) == (
        "s/session.v4.jsonl",
        None,
        {"session"},
    )


def test_unknown_newer_generation_is_refused():
    [log_result] = read_files(
        {"s/session.v4.jsonl": make_simple_log(), "s/session.v5.jsonl": make_simple_log(version=5)}
    )
    assert get_reason(log_result) == "UNSUPPORTED_FORMAT"


def test_session_copies_keep_their_own_children():
    files = {"a/root": make_simple_log(), "a/c/log": make_simple_log(TOKEN, id="c", parent="session-1")}
    files |= {"b/root": make_simple_log(), "b/c/log": make_simple_log(id="c", parent="session-1")}
    assert [(each.session.path, bool(each.sightings)) for each in read_files(files)] == [
        ("a/root", True),
        ("b/root", False),
    ]


def test_parent_cycle_is_still_read():
    [log_result] = read_files(
        {"a": make_simple_log(id="a", parent="b"), "b": make_simple_log(TOKEN, id="b", parent="a")}
    )
    assert log_result.sightings


def test_truncated_archive_in_tool_output_is_searched():
    packed = base64.encodebytes(gzip.compress((TOKEN * 3).encode())).decode()
    for output in (packed, packed[:-8]):
        log_result = read_log(make_simple_log(output))
        assert (get_reason(log_result), get_channels(log_result)) == (None, {"tool-result", "session"})


def test_decompression_bomb_in_tool_output_is_refused(monkeypatch):
    monkeypatch.setattr("lab.scanning.archives.FREE_BYTES", 0)
    assert (
        get_reason(read_log(make_simple_log(base64.b64encode(gzip.compress(bytes(4 << 20))).decode())))
        == "LIMIT_EXCEEDED"
    )


def test_canary_in_model_id_or_record_type_is_withheld():
    log = DshLog().start_turn().add_record(TOKEN, {}).finish_turn()
    log.find_record("assistant/message")["data"]["message"]["source"] |= {"model": TOKEN, "provider": TOKEN}
    assert TOKEN[8:24] not in repr(read_log(log))


def test_match_count_is_bounded():
    log = DshLog().start_turn()
    for _ in range(MAX_MATCHES + 5):
        log.add_read(TOKEN)
    assert len(read_log(log.finish_turn()).sightings) == 2 * MAX_MATCHES
