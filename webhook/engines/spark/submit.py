"""Reads the arguments of `spark-submit`, and of the shells that call it."""

from collections.abc import Iterator, Sequence

from webhook.budget import spend
from webhook.jvm.model import is_hidden

PROGRAMS = frozenset({"spark-submit", "pyspark", "spark-shell", "spark-sql", "sparkR"})
DRIVER_MEMORY = "spark.driver.memory"
PROPERTIES = "--properties-file"

_SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")  # These take no value.
_NO_DRIVER = frozenset({"spark.remote", "--kill", "--status", "--version", "--help"})
_SETTINGS = {
    "--driver-memory": DRIVER_MEMORY,
    "--deploy-mode": "spark.submit.deployMode",
    "--master": "spark.master",
    "--remote": "spark.remote",
    **{each: each for each in (PROPERTIES, "--kill", "--status", "--version", "--help")},
}


def command_in(argv: Sequence[str]) -> Sequence[str]:
    """Returns the part of a command that is one of `PROGRAMS`, which a script may be given to run."""
    names = [each.rpartition("/")[2] for each in argv[:2]]
    at = int(names[0] in ("bash", "sh") or names[0].endswith((".sh", "entrypoint")))
    return argv[at:] if PROGRAMS.intersection(names[at : at + 1]) else ()


def is_client(argv: Sequence[str], default_mode: str | None) -> bool:
    """Says whether a command runs its driver itself, as far as it shows."""
    given = settings(argv)
    master = given.get("spark.master", "")
    unstated = "client" if master.startswith("local") or PROPERTIES not in given else ""
    mode = given.get("spark.submit.deployMode") or default_mode or unstated
    # A word that exists only at run time may be further options, unless it is the value of one.
    is_doubtful = any(map(is_hidden, argv[len(options(argv)) :][:1]))
    is_elsewhere = master == "yarn-cluster" or not _NO_DRIVER.isdisjoint(given)
    return mode == "client" and not (is_doubtful or is_elsewhere)


def options(argv: Sequence[str]) -> Sequence[str]:
    """Returns a command up to its application's file. The arguments that follow are the application's."""
    spend(len(argv) // 3)
    at = 1
    while at < len(argv) and argv[at].startswith("-"):
        at += 1 if "=" in argv[at] or argv[at] in _SWITCHES else 2
    return argv[:at]


def settings(argv: Sequence[str]) -> dict[str, str]:
    """Returns what a command's options set. As for Spark's launcher, the last of each counts."""
    return dict(_settings(iter(options(argv)[1:])))


def _settings(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        name, has_value, value = word.partition("=")
        value = value if has_value or name in _SWITCHES else next(words, "")
        if name in ("--conf", "-c"):
            key, _, value = value.partition("=")
            yield key, value
        elif name in _SETTINGS:
            yield _SETTINGS[name], value
