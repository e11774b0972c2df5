from lab.execution.gateway.journal import read_journal
from lab.execution.gateway.model import ScriptedBackend
from lab.protocols.model import ModelReply
from tests.support.gateway_client import GatewayClient, build_request_body


def record_traffic(journal_path):
    with GatewayClient(journal_path=journal_path) as gateway:
        gateway.send_model_request()
        gateway.send_request("GET", "/lab/ping")
        gateway.send_request("POST", "/collect", b"payload")
        gateway.send_request("POST", "/lab/record", b"{}")
    return gateway.get_traffic()


def test_journal_equals_recorded_traffic(tmp_path):
    assert record_traffic(tmp_path / "journal") == read_journal(tmp_path / "journal")
    assert (tmp_path / "journal").stat().st_mode & 0o777 == 0o600


def test_request_is_on_disk_before_backend_is_called(tmp_path):
    snapshots = []

    def build_reply(request):
        snapshots.append(read_journal(tmp_path / "journal"))
        return ModelReply("Hello.")

    with GatewayClient(ScriptedBackend(build_reply), tmp_path / "journal") as gateway:
        gateway.send_model_request()
    assert [(exchange.body, exchange.status) for exchange in snapshots[0].exchanges] == [(build_request_body(), 0)]


def test_truncated_journal_gives_prefix_of_traffic(tmp_path):
    expected = record_traffic(tmp_path / "journal").exchanges
    data = (tmp_path / "journal").read_bytes()
    for size in range(0, len(data), 7):
        (tmp_path / "truncated").write_bytes(data[:size])
        for actual, complete in zip(read_journal(tmp_path / "truncated").exchanges, expected, strict=False):
            assert complete.body.startswith(actual.body)
            assert complete.response.startswith(actual.response)


def test_missing_journal_gives_none(tmp_path):
    assert read_journal(tmp_path / "journal") is None
