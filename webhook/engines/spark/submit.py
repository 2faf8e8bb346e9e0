"""Reads the arguments of `spark-submit`, and of the shells that call it."""

from collections.abc import Iterator, Sequence

from webhook.budget import spend

PROGRAMS = frozenset({"spark-submit", "pyspark", "spark-shell", "spark-sql", "sparkR"})
DRIVER_MEMORY = "spark.driver.memory"

_SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")  # These take no value.
_SETTINGS = {
    "--driver-memory": DRIVER_MEMORY,
    "--deploy-mode": "spark.submit.deployMode",
    "--properties-file": "--properties-file",
}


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
