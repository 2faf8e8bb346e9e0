"""Checks an install for `podshaper doctor`. It writes nothing to the cluster but dry runs.

A link is one thing that shaping a new pod depends on, such as the Service or the certificate. `checks` goes
through the links in order, with the help of `probe`, `trust`, `neighbours` and `controller`, and gives one of
`results` for each.
"""
