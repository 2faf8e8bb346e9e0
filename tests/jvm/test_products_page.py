"""The docs' table of products, which `python -m tests.jvm.test_products_page` writes from the catalogue."""

from tests.builders import ROOT
from webhook.jvm.catalogue.matching import CATEGORIES, built_in
from webhook.kube.quantity import format_bytes

PAGE = ROOT / "docs" / "reference" / "products.md"
MARKER = "<!-- The rest of this page is generated. -->\n"
HEADINGS = {
    "data-platforms": "Data platforms",
    "tools": "CI and developer tools",
    "base-images": "Base images",
}
MOST_NAMED = 4


def listed(words, quote="`"):
    words = list(dict.fromkeys(words))
    more = "…" if len(words) > MOST_NAMED else ""
    return ", ".join(f"{quote}{word}{quote}" for word in words[:MOST_NAMED]) + more


def needs(entry):
    if entry.overhead:
        factor, least = entry.overhead.factor, entry.overhead.min
        yield " or ".join([f"{factor:g} x heap"] * bool(factor) + ([format_bytes(least)] if least else []))
    yield from ["off-heap data"] * entry.off_heap_data + ["other processes"] * entry.other_processes
    yield from ["Paketo's calculator"] * bool(entry.calculator)


def row(title, entries):
    defaults = [each.default_heap for each in entries if each.default_heap]
    cells = (
        title,
        listed(word for each in entries for word in each.images or each.programs or each.markers),
        listed(word for each in entries for word in (*each.variables, *each.files, *each.heap_arguments)),
        listed((format_bytes(each.size) if each.size else f"{each.percent:g}%" for each in defaults), ""),
        listed((word for each in entries for word in needs(each)), ""),
    )
    return f"| {' | '.join(cells)} |"


def generated():
    lines = []
    for category in CATEGORIES:
        products = {}
        for entry in filter(lambda each: each.is_jvm, built_in(category)):
            products.setdefault(entry.title, []).append(entry)
        if products:
            lines += ["", f"## {HEADINGS.get(category, category.capitalize())}", ""]
            lines += ["| Product | Recognised by | Heap from | Default | Beside the heap |", "|---" * 5 + "|"]
            lines += [row(title, products[title]) for title in sorted(products, key=str.lower)]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def test_the_page_is_current():
    assert PAGE.read_text() == generated(), "run: python -m tests.jvm.test_products_page"


if __name__ == "__main__":
    PAGE.write_text(generated())
