from html.parser import HTMLParser

import numpy as np

import bayesseq as bs
from tests.recurrence.samples import random_meetings

MARKUP = "<script>alert(1)</script><b onclick='x'>&"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    frame, _ = random_meetings()
    frame = frame.replace({"speaker": {"A": MARKUP}, "session": {"s0": MARKUP}})
    frame[MARKUP] = np.resize(["1st", MARKUP], len(frame))
    fit = bs.RecurrentMultinomial(bs.Turns(frame), f"lag(1) * `{MARKUP}`", baseline="shared").fit("map")
    fit.report(tmp_path / "report.html")
    for text in ((tmp_path / "report.html").read_text(), fit._repr_html_(), fit.check(n=3)._repr_html_()):
        page = Page(text)
        assert not page.tags & {"script", "onclick"}
        assert MARKUP in page.text
        assert all(link.startswith(("data:", "#")) for link in page.links)
