"""podshaper is a Kubernetes admission webhook that sizes and places JVM pods from one policy file."""

from webhook import released

__version__ = "0.3.0"

released.install()
