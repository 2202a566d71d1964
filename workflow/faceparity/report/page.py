"""One HTML file that needs no network, put together from blocks."""

import base64
from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup

from faceparity.report.render import TEMPLATES, as_html
from faceparity.report.table import Table

ASSETS = ["templates/page.html"]


def subheading(text: str) -> Markup:
    return Markup("<h3>{}</h3>").format(text)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def bullets(items: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(
        Markup().join(Markup("<li>{}</li>").format(i) for i in items)
    )


def link(text: str, name: str) -> Markup:
    """To the table or figure of that name on the same page."""
    return Markup('<a href="#{}">{}</a>').format(name, text)


def preformatted(text: str) -> Markup:
    return Markup("<pre>{}</pre>").format(text)


def table_block(table: Table) -> Markup:
    return Markup(as_html(table))


def picture(png: bytes, title: str, caption: str) -> Markup:
    return Markup(
        "<figure><figcaption><strong>{0}</strong> {1}</figcaption>"
        '<img alt="{0}" src="data:image/png;base64,{2}"></figure>'
    ).format(title, caption, base64.b64encode(png).decode())


def render_page(
    title: str, banners: Sequence[str], sections: Mapping[str, Sequence[Markup]]
) -> str:
    filled = {heading: blocks for heading, blocks in sections.items() if blocks}
    return TEMPLATES.get_template("page.html").render(title=title, banners=banners, sections=filled)
