"""Kubernetes' own types and sums, and the snapshot of them that a review reads, in `facts`."""
