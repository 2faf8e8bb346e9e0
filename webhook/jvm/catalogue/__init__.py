"""The catalogue of JVM products.

`schema` says what an entry is. The YAML files here are the built-in entries, and a policy's `jvms` go ahead
of them.
"""
