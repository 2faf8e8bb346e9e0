"""Makes, reads and rotates the webhook's certificates, and serves with the current ones.

It is the only package that imports `cryptography`.
"""
