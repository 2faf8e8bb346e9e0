"""The `podshaper` command and its subcommands.

Each imports its heavy libraries only when it runs, so that all start quickly. A command's docstring is its
`--help` text.
"""

import io
import sys
import traceback
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

from webhook import __version__
from webhook.cli.agent import agent, jvms
from webhook.cli.audit import audit, recommend
from webhook.cli.check import check, schema, test
from webhook.cli.common import Failure
from webhook.cli.controller import controller
from webhook.cli.doctor import doctor
from webhook.cli.explain import explain_command
from webhook.cli.mutate import mutate
from webhook.cli.oom import oom
from webhook.cli.release import release_gates
from webhook.cli.serve import serve
from webhook.cli.usage import usage
from webhook.cluster import ClusterError
from webhook.policy import PolicyError

_EXIT_CODES = "Exit codes: 0, success; 1, bad input, a denied pod, or a failed check or test; 2, wrong usage."


class _Commands(click.Group):
    """A group that reports whatever goes wrong in a command as a message, and never as a traceback."""

    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*args, **options)
        except OSError as error:
            sys.stdout = None  # Python would try the same write again as it exits.
            sys.exit(str(error))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (PolicyError, ClusterError) as error:
            raise Failure(str(error)) from None
        except (click.ClickException, click.Abort, click.exceptions.Exit, OSError):
            raise
        except Exception as error:  # Its message is left out, as it could quote a pod's environment.
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            raise Failure(f"podshaper hit an internal error: {type(error).__name__} at {where}") from error


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    To use it: source <(podshaper completion bash)
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "podshaper", "_PODSHAPER_COMPLETE").source())


@click.group(
    cls=_Commands,
    commands=[
        serve,
        check,
        mutate,
        explain_command,
        test,
        audit,
        recommend,
        doctor,
        controller,
        agent,
        jvms,
        oom,
        usage,
        release_gates,
        schema,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=_EXIT_CODES,
)
@click.version_option(__version__, prog_name="podshaper")
def main() -> None:
    """Size and place JVM pods from one policy file."""
