"""Offline review of native session logs."""
