"""Reads YAML and JSON into checked types, with errors that name the line."""
