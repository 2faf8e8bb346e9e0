"""What `podshaper recommend` works out.

`workloads` finds the JVMs in an inventory and their past, `advice` gives each its memory and CPU, `nodes`
packs the pods with and without that, and `sizes` puts it all into a `report`.
"""
