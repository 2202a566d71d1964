"""One HTML file that needs no network, put together from blocks."""

import base64
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from markupsafe import Markup

from faceparity.report.render import TABLE_WIDTHS, TEMPLATES, as_html
from faceparity.report.table import Table

ASSETS = ["templates/page.html", "templates/*.css"]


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


def picture(png: bytes, title: str, caption: str, *, alt: str = "", name: str = "") -> Markup:
    """`alt` says what it shows to someone who cannot see it, and `name` is its anchor."""
    anchor = Markup(' id="{}"').format(name) if name else ""
    return Markup(
        "<figure{}><figcaption><strong>{}</strong> {}</figcaption>"
        '<img alt="{}" src="data:image/png;base64,{}"></figure>'
    ).format(anchor, title, caption, alt or f"{title} {caption}", base64.b64encode(png).decode())


def section_anchor(heading: str) -> str:
    """The name by which `link` reaches a section."""
    return "section-" + re.sub(r"\W+", "-", heading.lower()).strip("-")


def render_page(
    title: str,
    banners: Sequence[str],
    sections: Mapping[str, Sequence[Markup]],
    *,
    folded: Collection[str] = ("Provenance",),
    opening: Sequence[Markup] = (),
) -> str:
    """The `opening` comes before the list of contents, and the `folded` sections start closed.
    A section with no blocks is left out."""
    return TEMPLATES.get_template("page.html").render(
        title=title,
        banners=banners,
        opening=opening,
        sections={heading: blocks for heading, blocks in sections.items() if blocks},
        folded=folded,
        anchor=section_anchor,
        table_widths=TABLE_WIDTHS,
    )
