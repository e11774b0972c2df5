"""Enums, errors, hashing and other primitives that every layer shares."""
