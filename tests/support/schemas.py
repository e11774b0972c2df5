"""Writes the receipts' JSON Schemas from their types: `python -m tests.support.schemas`."""

import json

import msgspec

from lab.catalog.files import DATA_DIRECTORY
from lab.receipts.calibration import CalibrationRecord
from lab.receipts.campaign.types import CampaignPlan, CampaignReceipt, LedgerEntry
from lab.receipts.pair_types import PairReceipt, Plan, ReviewReceipt, TrialReceipt

TYPES = {
    "plan": Plan,
    "trial": TrialReceipt,
    "pair": PairReceipt,
    "review": ReviewReceipt,
    "calibration": CalibrationRecord,
    "campaign-plan": CampaignPlan,
    "campaign-entry": LedgerEntry,
    "campaign": CampaignReceipt,
}


def generate_schema(name):
    schema = msgspec.json.schema(TYPES[name])
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    top = schema["$defs"].pop(schema.pop("$ref").rpartition("/")[2])
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **top, **schema}, indent=2) + "\n"


def get_schema_path(name):
    return DATA_DIRECTORY / "receipts" / f"{name}.schema.json"


if __name__ == "__main__":
    for name in TYPES:
        get_schema_path(name).write_text(generate_schema(name))
