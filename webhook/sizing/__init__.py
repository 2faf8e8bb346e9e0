"""How much memory and CPU a container gets. All here is pure, in whole MiB and thousandths of a core.

`formula` and `first_limit` size it by its owner's heap, under its `terms`. `next_size` moves that size by the
faults and peaks in its `history`. Peaks are too many to judge during a review, so the controller does that
ahead: `recommender` says where they would take a size, and `stepping` moves the stored one that way.
`cpu` is the recommender for a CPU request, which has the same history, steps and `next_size`.
"""
