"""How much memory a container gets. Everything here is pure, and every size is in whole MiB.

`formula` and `first_limit` give the size that follows from the owner's heap, which the `terms` hold together
with the rule and the ceilings. The `history` has what was seen of the workload: its faults and its peaks.
`next_size` makes one size of the two, with its reasons. Everything that states a size asks it.

Peaks are too many to judge during a review. So the controller digests them ahead: `recommender` says where
they would take a size, and `stepping` moves the stored size one step that way.
"""
