"""A Kubernetes admission webhook that sizes and places JVM pods from one policy file."""

__version__ = "0.3.0"
