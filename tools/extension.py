"""A Sphinx extension: searchable terms, and the repository's address where it is known."""

from docutils import nodes
from sphinx.domains.std import StandardDomain

from tools.repository import LOCAL_INSTALL, install_line, theme_options


def add_buttons(app, config):
    config.html_theme_options.update(theme_options())


def show_address(app, doctree):
    for block in list(doctree.findall(nodes.literal_block)):
        if LOCAL_INSTALL in block.astext():
            block.rawsource = block.astext().replace(LOCAL_INSTALL, install_line())
            block[:] = [nodes.Text(block.rawsource)]


def setup(app):
    # Sphinx leaves terms out of its search for objects. book.js then ranks them first.
    StandardDomain.object_types["term"].attrs["searchprio"] = 0
    app.connect("config-inited", add_buttons, priority=900)
    app.connect("doctree-read", show_address)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
