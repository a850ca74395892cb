"""Made-up counts, and a page read as a browser would."""

from html.parser import HTMLParser

import numpy as np

import fl_fair as ff
from fl_fair.report.pages import draw_report
from fl_fair.report.subject import subject_of_audit

ODD_NAMES = ["<script>a()</script>", "=1+1", "$x^$", "[red]", ":smile:", "_北京 \\$ {{7*7}}"]

# At each client, 20% of the women and 60% of the men are selected, and 90% of rows are right.
_CLIENT = [[[350, 10], [50, 90]], [[190, 30], [10, 270]]]


def unfair(clients=("north", "south"), groups=("women", "men")):
    table = np.repeat(np.array(_CLIENT)[:, None], len(clients), axis=1)
    return ff.Counts(table, clients=clients, groups=groups)


def audit_page(folder, counts, **options):
    path = folder / "report.html"
    draw_report(subject_of_audit(ff.audit(counts, **options))).write(path)
    return Page(path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.tags, self.attributes = path, [], []
        self._open, self._pieces, self.rows = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag not in ("meta", "link"):
            self._open.append((tag, dict(attrs).get("id")))
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        within = {name for element in self._open for name in element}
        if (text := " ".join(data.split())) and "style" not in within:
            self._pieces.append((within, text))
            if "tr" in within:
                self.rows[-1].append(text)

    def pieces(self, *within):
        """The texts inside elements with these tags or ids."""
        return [text for around, text in self._pieces if around.issuperset(within)]

    def text(self, *within):
        return " ".join(self.pieces(*within))

    def row(self, title):
        return [row[1:] for row in self.rows if row[0] == title][-1]
