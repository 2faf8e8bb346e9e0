"""Applies the `batch` section, in two steps.

`queue` runs before placement, which it restricts: it applies the caps and hands the pod to one of the
`schedulers`. `gangs` runs after placement, because a reservation copies it, as YuniKorn's `taskgroups` do.
Both read the pod's `job`.
"""
