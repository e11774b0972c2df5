import pytest

from lab.catalog.files import list_bundled_ids, locate_definition, read_toml
from lab.catalog.parsers import load_parser
from lab.core.errors import InputError
from lab.hosts.registry import load_reader_class
from lab.logs.reader import LogReader


@pytest.mark.parametrize("id", list_bundled_ids("parser"))
def test_bundled_parser_matches_schema_directory_and_reader(id):
    document = read_toml(locate_definition("parser", id), "parser")
    assert document["id"] == id
    assert id.rpartition("-")[0] == document["host"]
    assert issubclass(load_reader_class(document["host"]), LogReader)


def test_unknown_parser_id_suggests_nearest():
    with pytest.raises(InputError, match="Did you mean 'dsh-2'"):
        load_parser("dsh_2")
