"""Reads any JVM that is not an engine's, from the container's command.

It takes off wrappers such as `tini` and `env`, and follows `sh -c` scripts, until it reaches `java`, which
`hotspot` reads, or a program from the image, which `products` reads. Failing that, `general` guesses.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook.jvm import general, products, shell
from webhook.jvm.catalogue.matching import command_words, names_start
from webhook.jvm.environment import Environment
from webhook.jvm.hotspot import CLASS_PATH, COMMAND_LINE, launch, split_arguments
from webhook.jvm.model import HeapCause, HeapShare, Jvm, Unknown, is_hidden
from webhook.kube.pod import Container, EnvVar

_MAX_DEPTH = 4  # of nested commands
_SEARCHED = 64 * 1024
_STEPS_A_PROGRAM = 60
_SEVERAL = "the shell script may start several JVMs"
_JAVA_OPTIONS = ("-X", "-D", "-jar", "-java", "-agent", "-server", "--add-", *CLASS_PATH)
_NAMES_APPLICATION = CLASS_PATH | {"-jar", "--module", "--module-path"}
_JAVA_WORD = re.compile(r"""(?<![^\s/;&|("'`])java(?![^\s"'])|-Xmx|-XX:MaxHeapSize""")

# A script that names none of these only waits or prepares, as far as we can tell.
_STARTS_PROGRAM = re.compile(
    r"(?:^|[;&|]|(?<![^\s;&|)])(?:then|do|else))[ \t]*+(?:exec |[$.\w-]*+/|[^\s;&|)]+\.sh\b)", re.MULTILINE
)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_DEFAULT_SHARE = HeapShare(25, is_assumed=True)

_JAVA = frozenset({"java", "java.exe"})
_SHELLS = frozenset({"sh", "bash", "dash", "ash"})
_INTERPRETERS = frozenset({"python", "python3", "node", "ruby", "perl", "php"})
# These programs are taken to start no JVM, whatever variables the container has.
_NOT_JVMS = _INTERPRETERS | frozenset(
    """
    : [ [[ test true false echo printf sleep wait cd pwd umask ulimit trap kill date hostname id ps printenv
    cat tail head tee cp mv rm ln ls mkdir mkfifo touch chmod chown find sed awk grep cut tr sort envsubst
    tar unzip gzip rsync git curl wget nc nslookup dig getent ping socat sysctl openssl jq yq kubectl aws
    pg_isready psql mysql redis-cli nginx envoy fluent-bit pause update-ca-certificates keytool
    pgrep pkill pidof stat wc netstat ss ncat netcat lsof grpc_health_probe grpc-health-probe grpcurl
    """.split()  # noqa: SIM905
)
_SMALL_PROGRAMS = _NOT_JVMS - _INTERPRETERS


class _Wrapper(NamedTuple):
    """The arguments of a program that only runs another."""

    valued: tuple[str, ...] = ()  # the options that take the next word as their value
    operands: int = 0  # the words between the options and the command


_WRAPPERS = {
    "exec": _Wrapper(("-a",)),
    "env": _Wrapper(("-u", "--unset", "-C", "--chdir")),
    "tini": _Wrapper(("-p", "-e")),
    "tini-static": _Wrapper(("-p", "-e")),
    "dumb-init": _Wrapper(("-r", "--rewrite")),
    "catatonit": _Wrapper(),
    "docker-init": _Wrapper(),
    "busybox": _Wrapper(),
    "nohup": _Wrapper(),
    "setsid": _Wrapper(),
    "time": _Wrapper(("-f", "-o")),
    "nice": _Wrapper(("-n", "--adjustment")),
    "ionice": _Wrapper(("-c", "-n")),
    "stdbuf": _Wrapper(("-i", "-o", "-e")),
    "gosu": _Wrapper(operands=1),
    "su-exec": _Wrapper(operands=1),
    "taskset": _Wrapper(operands=1),
    "timeout": _Wrapper(("-s", "--signal", "-k", "--kill-after"), operands=1),
}
_RESETS_ENVIRONMENT = re.compile(r"-$|-[a-z]*[icS]|--ignore-environment|--split-string")
_SHELL_OPTIONS = re.compile(r"[-+][ceilmuvxE]*o?|--(?:login|noprofile|norc|posix)")


def read(env: Environment) -> Jvm | None:
    """Returns the JVM that the container's command starts, if there is a sign of one."""
    argv = env.container.command + env.container.args
    try:
        env.budget.spend(4 + len(argv) // 4)
        jvm = _read_command(env.expand(argv), env, 0)
    except Unknown as unknown:
        jvm = _guess(env, str(unknown))
    return products.described(jvm, env.match) if jvm else None


def starts_no_jvm(command: Sequence[str], env: Environment) -> bool:
    try:
        argv, env = _unwrap(list(command), env)
        if argv and _program_name(argv[0]) in _SHELLS and (script := _inline_script(argv)):
            starts = shell.follow(script[0], script[1:], env, ignored=_NOT_JVMS)
            commands = [_unwrap(each.argv, each.env)[0] for each in starts]
            if not all(starts_no_jvm(("sh", "-c", each), env) for each in _substitutions(script[0], env)):
                return False
            return all(_program_name(each[0]) in _NOT_JVMS for each in commands if each)
    except Unknown:
        return False
    return bool(argv) and _program_name(argv[0]) in _NOT_JVMS


def programs(env: Environment) -> list[tuple[list[str], Environment]]:
    """Returns each command that a container is seen to run, without its wrappers, or raises `Unknown`."""
    env.budget.spend(4 + (len(env.container.command) + len(env.container.args)) // 4)
    return list(_programs(env.expand(env.container.command + env.container.args), env, 0))


def _programs(argv: list[str], env: Environment, depth: int) -> Iterator[tuple[list[str], Environment]]:
    if depth > _MAX_DEPTH:
        raise Unknown(shell.TOO_COMPLEX)
    argv, env = _unwrap(argv, env)
    if argv and _program_name(argv[0]) in _SHELLS and (script := _inline_script(argv)):
        for start in shell.follow(script[0], script[1:], env, ignored=_SMALL_PROGRAMS):
            env.budget.spend(12)
            yield from _programs(start.argv, start.env, depth + 1)
    elif argv and _program_name(argv[0]) not in _NOT_JVMS and (rest := _forwarded_command(argv)):
        yield from _programs(rest, env, depth + 1)
    elif argv:
        yield argv, env


def _substitutions(script: str, env: Environment) -> Iterator[str]:
    """Yields the commands whose output a script uses, the innermost first. `$(NAME)` may be a variable."""
    while found := _SUBSTITUTION.search(script):
        env.budget.spend(4, len(script))
        if (command := found[1] or found[2] or "") not in env.declared:
            yield command
        script = f"{script[: found.start()]}0{script[found.end() :]}"


def may_be_jvm(container: Container, declared: dict[str, EnvVar]) -> bool:
    """Says whether a container shows a sign of Java. This quick look keeps most containers nearly free."""
    if not products.VARIABLES.isdisjoint(declared):
        return True
    line = _command_line(container)
    if "java" in line or "-X" in line or "-jar" in line or "JAVA" in line:
        return True
    values = " ".join([entry.value for entry in declared.values()])
    return "-X" in values or ("$" in line and "java" in values)


def _guess(env: Environment, why_unknown: str) -> Jvm | None:
    """Returns what the container's flags suggest, where its command could not be followed."""
    shows_java = _shows_java(env.container)
    if env.match.is_no_jvm and not shows_java:
        return None
    is_jvm = shows_java or env.match.names_start or not products.VARIABLES.isdisjoint(env.declared)
    is_jvm |= bool(env.match.entries) and env.position == "main"
    try:
        return general.read(env, why_unknown, is_jvm=is_jvm)
    except Unknown:
        return Jvm("java", source=why_unknown) if is_jvm else None


def _command_line(container: Container) -> str:
    """Returns all of the command, or else its start and its end."""
    line = " ".join(container.command + container.args)
    return line if len(line) <= 2 * _SEARCHED else f"{line[:_SEARCHED]} {line[-_SEARCHED:]}"


def _shows_java(container: Container) -> bool:
    """Says whether the command mentions Java. It only searches, because the budget may be gone."""
    line = f" {_command_line(container)} "
    return " java " in line or "/java " in line or "\njava " in line or "-Xmx" in line


def _read_command(argv: list[str], env: Environment, depth: int) -> Jvm | None:
    """`depth` counts the commands and scripts around `argv`."""
    if depth > _MAX_DEPTH:
        raise Unknown(shell.TOO_COMPLEX)
    argv, env = _unwrap(argv, env)
    if not argv:
        return None if depth or env.container.command else products.read(argv, env)
    name = _program_name(argv[0])
    if name in _JAVA:
        return _read_java(argv[1:], env)
    if name in _NOT_JVMS:
        return None
    if name in _SHELLS and (script := _inline_script(argv)):
        return _read_script(script[0], script[1:], env, depth + 1)
    if rest := _forwarded_command(argv):
        return _read_command(rest, env, depth + 1)
    # These arguments have no command, and only make sense if the image's entrypoint is `java` itself.
    if not depth and argv[0].startswith(_JAVA_OPTIONS) and not _NAMES_APPLICATION.isdisjoint(argv):
        return _read_java(argv, env)
    return _read_image_program(argv, env, depth)


def _read_java(arguments: list[str], env: Environment) -> Jvm | None:
    """Returns None if `java` would run no application with these arguments."""
    env.budget.spend(len(arguments) // 2)
    options = split_arguments(arguments)
    if options is None:
        return None
    reading = launch(((COMMAND_LINE, options),), env)
    jvm = reading.jvm
    if env.configuration.hides_variables and reading.cause in (HeapCause.NOTHING, HeapCause.MAX_RAM):
        return Jvm("java", source="envFrom may set the heap").with_caps_of([jvm])
    if reading.cause is HeapCause.NOTHING:
        source = "with no -Xmx, the heap is a share of the limit"
        return replace(jvm, source=source, follows_limit=True, share=_DEFAULT_SHARE)
    return jvm


def _read_image_program(argv: list[str], env: Environment, depth: int) -> Jvm | None:
    line = " ".join(argv)
    env.budget.spend(_STEPS_A_PROGRAM + len(argv) + len(line) // 8)
    entry = env.match.entries[0] if env.match.entries else None
    if _JAVA_WORD.search(line) and not (entry and entry.flag_arguments):
        raise Unknown("the image decides what its arguments mean")
    if is_hidden(_program_name(argv[0])):
        raise Unknown("the command is set at run time")
    if depth and entry and env.match.names_start and not names_start(entry, command_words(argv)):
        return None  # The script starts the server elsewhere, so this only prepares for it.
    return products.read(argv, env)


def _read_unfollowed(script: str, env: Environment, unknown: Unknown) -> Jvm | None:
    """Reads the program that a script which we cannot follow is taken to start, or raises `unknown`."""
    env.budget.spend(len(script) // 6)
    starts_server = env.match.names_start or (env.position != "init" and _STARTS_PROGRAM.search(script))
    if not starts_server or _JAVA_WORD.search(script) or "-XX:MaxRAM" in script or "env -" in script:
        raise unknown
    return products.read([script], products.behind_script(script, env))


def _read_script(script: str, arguments: list[str], env: Environment, depth: int) -> Jvm | None:
    """Returns the largest of the JVMs that a script starts, provided that they run one after another."""
    jvms: list[Jvm] = []
    unseen: list[Jvm | None] = []
    conditional = concurrent = ends_unseen = has_company = False
    try:
        starts = list(shell.follow(script, arguments, env, ignored=_SMALL_PROGRAMS))
    except Unknown as unknown:
        return _read_unfollowed(script, env, unknown)
    for start in starts:
        env.budget.spend(12)
        argv, inner = _unwrap(start.argv, start.env)
        name = _program_name(argv[0]) if argv else ""
        if not argv or name in _NOT_JVMS:
            has_company |= name in _INTERPRETERS
            continue
        jvm = _read_command(argv, inner, depth)
        if name in _JAVA and jvm is None:
            continue
        # A program ahead of a visible JVM is taken for set-up. One beside or after it may be the real one.
        ends_unseen = jvm is None or not (name in _JAVA or any(map(_JAVA_WORD.search, argv)))
        if jvm is None or ends_unseen:
            unseen.append(jvm)
        else:
            jvms.append(jvm)
        conditional |= start.conditional and jvm is not None
        concurrent |= start.concurrent
    if not jvms:
        jvms = [each for each in unseen if each]  # With no `java` in sight, the image's programs count.
        if concurrent and len(jvms) > 1:
            raise Unknown(_SEVERAL)
        return _largest(jvms, conditional=conditional) if jvms else None
    if ends_unseen or (concurrent and len(jvms) + len(unseen) > 1):
        raise Unknown(_SEVERAL)
    jvm = _largest(jvms, conditional=conditional)
    return replace(jvm, doubt="its script also runs an interpreter") if has_company else jvm


def _largest(jvms: list[Jvm], *, conditional: bool) -> Jvm:
    """Returns the JVM of the largest heap, or the first of an unknown one."""
    for jvm in jvms:
        if jvm.heap is None:
            return jvm
    if conditional and len({jvm.heap for jvm in jvms}) > 1:
        raise Unknown("the heap depends on a condition in the shell script")
    return max(jvms, key=lambda jvm: jvm.heap or 0).with_caps_of(jvms)


def _program_name(word: str) -> str:
    return word.rpartition("/")[2]


def _unwrap(argv: list[str], env: Environment) -> tuple[list[str], Environment]:
    """Returns the command that any wrappers at the front of `argv` run, and its environment."""
    while argv and (name := _program_name(argv[0])) in _WRAPPERS:
        env.budget.spend(len(argv))
        wrapper, at = _WRAPPERS[name], 1
        changes: dict[str, str | None] = {}
        while at < len(argv) and (word := argv[at]).startswith("-"):
            if name in ("env", "exec") and _RESETS_ENVIRONMENT.match(word):
                raise Unknown("a wrapper replaces the environment")
            at += 2 if word in wrapper.valued else 1
            if name == "env" and word.startswith(("-u", "--unset")) and at <= len(argv):
                changes[argv[at - 1].removeprefix("--unset=").removeprefix("-u")] = None
        while name == "env" and at < len(argv) and "=" in argv[at]:
            variable, _, changes[variable] = argv[at].partition("=")
            at += 1
        argv, env = argv[at + wrapper.operands :], env.changed(changes)
    return argv, env


def _forwarded_command(argv: list[str]) -> list[str]:
    """Returns the command that a script is given to run, as in `wait-for db -- java ...`, if any."""
    rest = []
    if "entrypoint" in _program_name(argv[0]):
        rest = argv[1:]
    elif "--" in argv:
        rest = argv[argv.index("--") + 1 :]
    name = _program_name(rest[0]) if rest else ""
    return rest if name in _JAVA or name in _SHELLS or name in _WRAPPERS else []


def _inline_script(argv: list[str]) -> list[str]:
    """Returns the script of `sh -c`, then $0, $1 and so on. The list is empty if the shell runs a file."""
    inline, at = False, 1
    while at < len(argv) and (word := argv[at]).startswith(("-", "+")):
        if word != "--" and not _SHELL_OPTIONS.fullmatch(word):
            raise Unknown("the shell has unusual options")
        short = not word.startswith("--")
        inline |= short and "c" in word
        at += 2 if short and word.endswith("o") else 1
    return argv[at:] if inline else []
