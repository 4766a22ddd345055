title: Inference with proper scoring rules
author: the srlib contributors
copyright: ""

execute:
  execute_notebooks: cache
  timeout: 600
  stderr_output: error

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

bibtex_bibfiles: [book/references.bib]

sphinx:
  recursive_update: true  # merge the theme's options instead of replacing them
  config:
    # Listed in full to leave out Jupyter Book's Thebe, which needs a network.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.autosummary
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_multitoc_numbering
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
      - tools.extension
    include_patterns: ["book/**"]  # or Sphinx would read .venv
    nitpicky: true
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_merge_streams: true  # a cell's prints form one block, however they were flushed
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    bibtex_reference_style: author_year
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_context: {default_mode: auto}  # follow the reader's light or dark setting
    html_show_copyright: false
    html_theme_options:
      navbar_persistent: []  # removes a second search bar
      extra_footer: The book and its code are under the BSD 3-Clause licence. The data sets keep their own.
    # The reference. In a docstring, `fit` becomes a link if srlib has that name.
    default_role: autolink
    autosummary_generate: false
    add_module_names: false
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    toc_object_entries_show_parents: hide
    napoleon_custom_sections: [[Attributes, params_style]]
    copybutton_prompt_text: '>>> |\.\.\. '  # copy an example without its prompts and results
    copybutton_prompt_is_regexp: true
    # These keep the nitpicky build quiet about numpydoc's informal types.
    autodoc_typehints: none
    napoleon_attr_annotations: false
    napoleon_use_param: false
    napoleon_use_rtype: false
    nitpick_ignore_regex: [["py:class", "(pandas|numpy|matplotlib)\\..*"]]  # no inventories offline
