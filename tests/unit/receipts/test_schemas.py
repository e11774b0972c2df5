import json

import pytest
from jsonschema import Draft202012Validator

from lab.catalog.files import DATA_DIRECTORY, find_schema_error
from tests.support.schemas import TYPES, generate_schema, get_schema_path
from tests.support.stored_pair import STORED


@pytest.mark.parametrize("name", TYPES)
def test_a_published_schema_is_that_of_the_type_which_verify_reads(name):
    assert get_schema_path(name).read_text() == generate_schema(name)


@pytest.mark.parametrize("path", sorted(DATA_DIRECTORY.glob("receipts/*.schema.json")), ids=lambda path: path.name)
def test_a_schema_is_valid(path):
    assert Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "schema"), [("plan.json", "plan"), ("pair.json", "pair"), ("trials/guarded/receipt.json", "trial")]
)
def test_a_receipt_fits_its_schema_and_an_extra_key_does_not(name, schema):
    document = json.loads((STORED / name).read_bytes())
    assert find_schema_error(document, schema) is None
    assert "extra" in find_schema_error({**document, "extra": 1}, schema)
