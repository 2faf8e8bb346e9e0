"""Gathers the pods of a cluster or a `checkout`. A `ledger` accounts for every other object."""
