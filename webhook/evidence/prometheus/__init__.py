"""Prometheus: the `queries`, their `client`, a workload's `past`, and the controller's `source`."""
