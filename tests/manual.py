"""The manual's pages, and the blocks of code in them."""

import re
from textwrap import dedent
from typing import NamedTuple

from tests.builders import ROOT

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "certs" / "README.md", *sorted(DOCS.rglob("*.md"))]
GETTING_STARTED = DOCS / "getting-started.md"
WIDTH = 120  # of the terminal in which the outputs are shown
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def fences(page):
    """Yields the place, language and text of each block."""
    text = page.read_text()
    for found in FENCE.finditer(text):
        yield f"{page.name}:{len(text[: found.start()].splitlines()) + 1}", found[1], dedent(found[2])


def blocks(language, pages=PAGES):
    return [(at, text) for page in pages for at, kind, text in fences(page) if kind == language]


class Example(NamedTuple):
    """A command of a `console` block, and the output that is shown for it."""

    command: str
    shown: str

    @property
    def is_offline(self):
        return bool(re.match(r"podshaper (audit|check|explain|mutate|test) (?!(.* )?-[nA]\b)", self.command))

    @property
    def is_about_this_machine(self):
        return self.command.startswith("podshaper jvms")

    def check(self, output):
        """Compares an output with the one shown, in which a line of `...` stands for one line or more."""
        shown, real = (
            [line.rstrip() for line in each.strip("\n").split("\n")] for each in (self.shown, output)
        )
        pattern = "".join(r"(?:.*\n)+" if line == "..." else re.escape(line) + "\n" for line in shown)
        assert re.fullmatch(pattern, "\n".join(real) + "\n"), f"$ {self.command}\n{output}"


def examples_in(block):
    before, *parts = re.split(r"^\$ (.*)\n", block, flags=re.MULTILINE)
    assert not before, f"a console block starts with a command:\n{block}"
    return [Example(*each) for each in zip(parts[::2], parts[1::2], strict=True)]


def examples(page):
    return [each for _, block in blocks("console", [page]) for each in examples_in(block)]
