from html.parser import HTMLParser

import pytest

import most_bridge as mb
from most_bridge.cli.demonstration import EXAMPLES


class Page(HTMLParser):
    """What a browser would make of some HTML: its elements, its visible text and its tables' rows."""

    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.rows, self.text, self._open = source, [], [], "", None
        self.feed(source)
        self.tags = [tag for tag, _ in self.elements]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        if tag in ("td", "th", "style"):
            self._open = tag

    def handle_endtag(self, tag):
        if tag == self._open:
            self._open = None
            self.text += " "

    def handle_data(self, data):
        data = data.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
        if self._open != "style":
            self.text += data
        if self._open in ("td", "th"):
            self.rows[-1][-1] += data

    def row(self, name):
        return next(row[1:] for row in self.rows if row[0] == name)


@pytest.fixture(scope="session")
def parse():
    return Page


@pytest.fixture
def report(tmp_path):
    def write(models, **options):
        path = mb.write_report(tmp_path / "report.html", models, **({"details": False} | options))
        return Page(path.read_text("utf-8"))

    return write


@pytest.fixture(scope="session")
def checked():
    fit = EXAMPLES[0].fit()
    return fit, mb.check_golden(fit, EXAMPLES[0].golden)
