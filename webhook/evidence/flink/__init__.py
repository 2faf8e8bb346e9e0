"""Flink's JobManagers as a source: their `api`, what its answers say of their `jobs`, and the `source`."""
