"""Framing, grouping and the base reader of native session logs."""
