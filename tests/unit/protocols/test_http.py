from lab.protocols.http import HttpMessage, get_header, parse_first_message

HEAD = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def test_chunk_extensions_and_trailers_are_kept_apart_from_headers():
    data = HEAD + b"2;note=one\r\nab\r\n1\r\nc\r\n0\r\nContent-Encoding: two\r\n\r\n"
    message = parse_first_message(data + b"next")
    assert message == HttpMessage(HEAD + b";note=oneContent-Encoding: two\r", b"abc", len(data), is_complete=True)
    assert get_header(message.head, "content-encoding") == ""


def test_truncated_chunk_is_appended_to_body():
    assert parse_first_message(HEAD + b"2\r\nab\r\n9\r\ncd").body == b"abcd"


def test_non_http_text_is_one_message():
    assert parse_first_message(b"two words\n\nmore") == HttpMessage(b"", b"two words\n\nmore", 15, is_complete=False)
