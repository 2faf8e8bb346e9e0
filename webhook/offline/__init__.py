"""Shapes manifests without a cluster, through the same `decide` as the webhook."""
