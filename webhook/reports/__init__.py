"""`audit`, `recommend` and `explain` as data, and `render`, which shows that data to people.

The first two go by an `inventory` of a cluster's or a checkout's pods. All ask the webhook's own `decide`.
"""
