"""Ways to read a report's HTML as its reader would."""

import base64
import html
import re
from xml.etree import ElementTree


def words(page):
    return " ".join(
        html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split()
    )


def visible(page):
    """The page without the part that is folded away for the analyst."""
    return re.sub(r'<details id="reproduce">.*?</details>', "", page, flags=re.S)


def described(page):
    """The pictures' alternative texts."""
    return " | ".join(re.findall(r'alt="([^"]*)"', page))


def drawn(page):
    """The text within the pictures."""
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    trees = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return " ".join(each.text or "" for tree in trees for each in tree.iterfind(".//{*}text"))


def table_rows(page, kind):
    """The cells of the first table of this class, row by row."""
    table = re.search(f'<table class="{kind}">(.*?)</table>', page, re.S)[1]
    rows = re.findall(r"<tr.*?</tr>", table, re.S)
    return [list(map(words, re.findall(r"<t[dh][ >].*?</t[dh]>", row, re.S))) for row in rows]


def section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.S)[0]
