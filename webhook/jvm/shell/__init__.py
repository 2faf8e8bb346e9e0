"""Follows an `sh -c` script far enough to list the programs that it starts.

`syntax` splits the script into commands, `variables` expands their words, and `script` steps through them.
Nothing is ever run. Whatever lies outside a small part of the shell's language raises `Unknown`.
"""

from webhook.jvm.shell.script import follow
from webhook.jvm.shell.syntax import TOO_COMPLEX

__all__ = ["TOO_COMPLEX", "follow"]
