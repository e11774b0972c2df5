"""Stored evidence: its types, layout, reading and atomic writing."""
