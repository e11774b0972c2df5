"""The instrument controls."""
