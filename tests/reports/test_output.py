from html.parser import HTMLParser

import pytest

from tests.builders import captured
from tests.reports.saved import jvm, namespace, quota

SCRIPT = '"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_markup_in_a_pod_shows_as_text(audit):
    marked = jvm(annotations={"podshaper.io/heap": SCRIPT, "podshaper.io/workload": SCRIPT})
    page = Page(audit(marked, output="html"))
    assert "script" not in page.tags
    assert f"named/{SCRIPT}" in page.texts
    assert any("podshaper.io/heap is ignored" in text and SCRIPT in text for text in page.texts)


def test_the_page_has_charts_and_fetches_nothing(audit):
    html = audit(jvm(), quota({"memory": "4505Mi"}), output="html")
    assert 'aria-label="from 4096Mi to 4505Mi"' in html
    assert not Page(html).attributes & {"src", "href"}


def test_control_characters_do_not_reach_the_terminal(audit):
    assert "named/a\\x1b[2J\\n[red]b" in audit(jvm("a\x1b[2J\n[red]b"), output="table")


@pytest.mark.parametrize("columns", [80, 120])
def test_tables_fit_the_terminal_and_keep_names_and_figures_whole(audit, columns):
    pods = captured("spark-4.3.0-executor-overhead-100m"), jvm("x" * 150), namespace()
    lines = audit(*pods, output="table", env={"COLUMNS": str(columns)}).splitlines()
    assert max(map(len, lines)) <= columns
    assert any("spark/etl/executor/0" in line and "4096Mi  4505Mi" in line for line in lines)


def test_top_cuts_each_table_and_the_sum_comes_last(audit):
    text = audit(jvm("a"), jvm("b"), jvm("c"), output="table", args=["--top", "1"])
    assert "... and 2 more" in text
    assert text.endswith("changes 3 of 3 pods and adds 1227Mi of memory requests: from 12Gi to 13.2Gi.\n")
