"""Says where a pod may run.

`place` adds a nodeSelector, affinity and spread constraints, as far as they go with the pod's own. `affinity`
combines two affinities, `tolerations` adds those, and `pinning` sends a pod to one of a list of nodes.
`tiers` allows several kinds of node in order, and `zone` keeps executors near their driver. What was added
is recorded, so that `second_pass` can take it back.
"""
