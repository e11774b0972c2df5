"""The stored types, layout and ledger of a campaign."""
