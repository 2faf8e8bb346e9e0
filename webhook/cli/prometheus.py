"""The options by which `controller` and `recommend` reach Prometheus."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from webhook.cli.common import PATH, option
from webhook.evidence import PrometheusSettings

_HEADER = re.compile(r"([-!#$%&'*+.^_`|~0-9A-Za-z]+)[:=] *([\x20-\x7e]*)")
_LABEL = re.compile(r"([a-zA-Z_][a-zA-Z0-9_]*)=(.*)")


class _Pair(click.ParamType[tuple[str, str]]):
    """A name and a value. A variable gives one on each line, as a value may hold spaces."""

    name = "pair"
    envvar_list_splitter = "\n"

    def __init__(self, pattern: re.Pattern[str], shape: str) -> None:
        self._pattern, self._shape = pattern, shape

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, str]:
        if not (found := self._pattern.fullmatch(str(value).strip())):
            self.fail(f"expected {self._shape}", param, ctx)  # The value may be a secret, so it is not shown.
        return found[1], found[2]


class _Url(click.ParamType[str]):
    """A server's base URL. It may hold a password, so no error quotes any part of it."""

    name = "url"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from urllib3.exceptions import LocationParseError  # It is slow to import.
        from urllib3.util import Url, parse_url

        text = str(value).strip()
        if re.search(r"://.*[/?#\\].*@", text):
            escapes = "write / ? # and \\ in a password as %2F %3F %23 and %5C, and @ in a path as %40"
            self.fail(escapes, param, ctx)
        try:
            url = parse_url(text)
        except LocationParseError:
            url = Url()
        is_http = url.scheme in ("http", "https") and url.host and url.port != 0
        if not (is_http and re.fullmatch(r"[!-~]+", text)) or url.query:
            self.fail("expected a URL such as http://prometheus.monitoring:9090, with no query", param, ctx)
        return text


def prometheus_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command, which gets them together as its argument `prometheus`."""
    options = (
        option("--prometheus", type=_Url(), metavar="URL", help="Where measured use comes from."),
        option(
            "--prometheus-token-file",
            type=PATH,
            metavar="FILE",
            help="A bearer token, read for each request.",
        ),
        option("--prometheus-ca", type=PATH, metavar="FILE", help="The CA of its certificate, in PEM."),
        option(
            "--prometheus-header",
            multiple=True,
            type=_Pair(_HEADER, "NAME: VALUE, in ASCII"),
            metavar="NAME:VALUE",
            help="A header to send, such as a tenant's X-Scope-OrgID.",
        ),
        option(
            "--prometheus-label",
            multiple=True,
            type=_Pair(_LABEL, "NAME=VALUE, such as cluster=prod"),
            metavar="NAME=VALUE",
            help="A label that picks this cluster's series, such as cluster=prod.",
        ),
    )

    @wraps(command)
    def with_settings(*, prometheus: str | None, **given: Any) -> None:
        token_file, ca = given.pop("prometheus_token_file"), given.pop("prometheus_ca")
        headers, labels = dict(given.pop("prometheus_header")), dict(given.pop("prometheus_label"))
        if not prometheus and (token_file or ca or headers or labels):
            raise click.UsageError("the options for Prometheus need --prometheus")
        settings = PrometheusSettings(prometheus, token_file, ca, headers, labels) if prometheus else None
        command(prometheus=settings, **given)

    decorated: Callable[..., None] = with_settings
    for each in reversed(options):
        decorated = each(decorated)
    return decorated
