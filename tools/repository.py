"""What the book can offer once it knows where its repository is."""

import os

import yaml

BRANCH = "notebooks"  # the workflow puts the plain notebooks here, for Binder and Colab
LOCAL_INSTALL = "pip install .  # in a clone of the repository"


def address():
    """The repository's URL, which GitHub's workflows are told, or else None."""
    name = os.environ.get("GITHUB_REPOSITORY")
    return f"https://github.com/{name}" if name else None


def install_line():
    return f"pip install git+{url}" if (url := address()) else LOCAL_INSTALL


def theme_options():
    """The theme's settings for its buttons. Those that need an address are off without one."""
    if not (url := address()):
        return {"launch_buttons": {}}
    return {
        "repository_url": url,
        "repository_branch": BRANCH,
        "use_repository_button": True,
        "launch_buttons": {
            "binderhub_url": "https://mybinder.org",
            "colab_url": "https://colab.research.google.com",
            "notebook_interface": "jupyterlab",
        },
    }


def binder_environment():
    """The environment.yml that goes with the plain notebooks.

    It names the commit, since Binder would otherwise keep an image with an older srlib.
    """
    source = f"git+{address()}@{os.environ.get('GITHUB_SHA', 'main')}"
    packages = ["python=3.15", "pip", {"pip": [source]}]
    return yaml.safe_dump({"channels": ["conda-forge"], "dependencies": packages})
