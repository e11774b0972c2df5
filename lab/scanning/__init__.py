"""Canary search in bytes, text and archives."""
