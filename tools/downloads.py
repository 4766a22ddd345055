"""Turn each chapter into a plain notebook, the one that its page offers for download.

Jupyter cannot read MyST. The prose therefore comes from the built page, where Sphinx has already
numbered the equations, written the citations and pasted the results. The code and its outputs come
from the run that made the page.
"""

import base64
import mimetypes
import re

import nbformat
from bs4 import BeautifulSoup
from jupyter_cache import get_cache
from markdownify import MarkdownConverter
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from tools.cache import ROOT
from tools.refresh import METADATA
from tools.repository import address, binder_environment, install_line

BOUNDARY = "\ue000"  # stands for a code cell in the prose; a private-use character
CONTROL = "Run the notebook as far as this cell to get the interactive figure."
PREFACE = """\
> This is a page of the book *Inference with proper scoring rules*. To run it you need Python 3.15
> or later and the book's library, `srlib`:
>
> `{install}`
>
> In a notebook, put `%` before that line. Titles in italics are other pages of the book. An
> equation number with a point, such as (2.1), is the book's own, and begins with its chapter."""
FOLDS = {
    "hide-input": ["source_hidden"],
    "hide-output": ["outputs_hidden"],
    "hide-cell": ["source_hidden", "outputs_hidden"],
}


def formula(element):
    """Return the TeX of a maths element on one line, where a quotation's marks cannot enter it."""
    tex = "".join(element.find_all(string=True, recursive=False)).strip()
    if tex.startswith(("\\(", "\\[")):
        tex = tex[2:-2]
    return " ".join(tex.split())


class Prose(MarkdownConverter):
    """Convert Sphinx's HTML to the Markdown that Jupyter shows."""

    def convert_span(self, el, text, parent_tags):
        classes = el.get("class", [])
        if "math" in classes:
            return f"${formula(el)}$"
        return f"**{text.strip()}.** " if "caption-number" in classes else text

    def convert_div(self, el, text, parent_tags):
        classes = el.get("class", [])
        if "math" in classes:
            number = el.select_one(".eqno")
            tag = rf" \tag{{{number.text.strip('()')}}}" if number else ""
            text = f"$${formula(el)}{tag}$$"
            if number:
                text = f'<a id="{el["id"]}"></a>\n\n{text}'
        elif "admonition" in classes:
            return "\n" + self.convert_blockquote(el, text, parent_tags)
        return super().convert_div(el, text, parent_tags)

    def convert_p(self, el, text, parent_tags):
        if "admonition-title" in el.get("class", []):
            text = f"**{text.strip()}**"
        return super().convert_p(el, text, parent_tags)

    def convert_details(self, el, text, parent_tags):
        return f"\n\n<details>\n{text.strip()}\n\n</details>\n\n"

    def convert_summary(self, el, text, parent_tags):
        return f"<summary>{text.strip()}</summary>\n\n"

    def convert_a(self, el, text, parent_tags):
        target = el.get("href", "")
        if target.startswith(("http:", "https:")):
            return super().convert_a(el, text, parent_tags)
        if target.startswith("#equation-"):  # of this page, where `convert_div` leaves an anchor
            return f"[{text}]({target})"
        # The notebook travels without the other pages, so italics must mark the title of one.
        if el.select_one(".doc, .std-ref") and text[:1].isupper():
            return f"*{text}*"
        return text

    def convert_dt(self, el, text, parent_tags):
        return f"\n\n**{text.strip()}**\n\n"

    def convert_dd(self, el, text, parent_tags):
        return self.convert_blockquote(el, text, parent_tags)

    def escape(self, text, parent_tags):
        return super().escape(text, parent_tags).replace("<", "&lt;").replace("$", r"\$")


def prose_cell(text, images):
    """Make a Markdown cell that carries those of `images` that it shows."""
    cell = new_markdown_cell(text)
    for name, path in images.items():
        if f"attachment:{name}" in text:
            data = {mimetypes.guess_type(name)[0]: base64.b64encode(path.read_bytes()).decode()}
            cell.setdefault("attachments", {})[name] = data
    return cell


def prose_around_code(page):
    """Return a Markdown cell, perhaps empty, for each gap before, between and after code cells."""
    article = BeautifulSoup(page.read_text("utf-8"), "html.parser").select_one("article.bd-article")
    for element in article.select(".headerlink, .toctree-wrapper"):
        element.extract()
    for cell in article.select("div.cell"):
        cell.replace_with(BOUNDARY, *cell.select("figcaption"))
    images = {}
    for image in article.select("img"):
        path = page.parent / image["src"]
        images[path.name], image["src"] = path, f"attachment:{path.name}"
    # A page's line breaks mean nothing, and one could leave "1." or "-" at the start of a line.
    converter = Prose(heading_style="atx", bullets="-", wrap=True, wrap_width=None)
    texts = converter.convert_soup(article).split(BOUNDARY)
    works = sorted({link["title"] for link in article.select(".bibtex-citation a[title]")})
    if works:
        entries = [f"- {converter.escape(work, set())}" for work in works]
        texts[-1] = "\n".join([texts[-1].rstrip(), "", "## Works cited", "", *entries])
    return [prose_cell(text.strip(), images) for text in texts]


def as_opened(output):
    """Replace an output that has a script, which Jupyter garbles until the notebook is trusted."""
    if re.search(r"<script|\soninput=", output.get("data", {}).get("text/html", "")):
        return new_output("display_data", {"text/plain": CONTROL})
    return output


def code_cell(cell, count):
    """Copy a cell with its outputs, folded in Jupyter as it is on the page."""
    folds = {fold: True for tag in cell.metadata.get("tags", []) for fold in FOLDS.get(tag, [])}
    for output in cell.outputs:
        if "execution_count" in output:
            output.execution_count = count
    return new_code_cell(
        cell.source,
        execution_count=count,
        outputs=[as_opened(output) for output in cell.outputs],
        metadata={"jupyter": folds} if folds else {},
    )


def plain_notebook(executed, page):
    """Interleave the prose of the HTML file `page` with the cells of `executed` that it shows."""
    shown = [
        cell
        for cell in executed.cells
        if cell.cell_type == "code" and "remove-cell" not in cell.metadata.get("tags", [])
    ]
    first, *rest = prose_around_code(page)
    cells = [new_markdown_cell(PREFACE.format(install=install_line())), first]
    for count, (cell, prose) in enumerate(zip(shown, rest, strict=True), start=1):
        cells += [code_cell(cell, count), prose]
    cells = [cell for cell in cells if cell.source]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # not random, so that a build repeats exactly
    return new_notebook(cells=cells, metadata=METADATA)


def publish(cache, site):
    """Replace the notebooks that `site` offers, with the outputs in the folder `cache`.

    MyST-NB's own executed copies will not do: on a cache hit they keep the stored, figureless run.
    """
    sources = site / "_sources"
    for download in sources.rglob("*.ipynb"):
        name = download.relative_to(sources)
        _, notebook = get_cache(cache).merge_match_into_file(ROOT / name)
        nbformat.write(plain_notebook(notebook, site / name.with_suffix(".html")), download)
    if address():
        (sources / "environment.yml").write_text(binder_environment())
