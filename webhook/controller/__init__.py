"""An optional second process, for all that the webhook cannot do while it answers a review.

Every replica watches pods and nodes and keeps a small record of each (`records`). The replica that holds
the Lease acts on those records through its `duties`, which the `manager` runs.
"""
