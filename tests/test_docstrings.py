"""Every public name is shown in an example. pytest runs the examples themselves as doctests."""

import inspect
import re

import pytest

import srlib as sr

# The engine's side of two public classes, which the reference leaves out.
INTERNAL = {
    "Model": {"location", "columns", "predictor", "smooth"},
    "Sequential": {"supports", "pieces"},
}


def examples(thing):
    return "\n".join(re.findall(r"^\s*(?:>>>|\.\.\.) .*", thing.__doc__ or "", re.MULTILINE))


def members():
    for name in sr.__all__:
        if inspect.isclass(owner := getattr(sr, name)):
            for member, value in vars(owner).items():
                inherited = owner is not sr.Score and member in vars(sr.Score)
                hidden = member.startswith("_") or member in INTERNAL.get(name, ())
                if hasattr(value, "__get__") and not (hidden or inherited):
                    yield pytest.param(owner, member, id=f"{name}.{member}")


@pytest.mark.parametrize("name", sorted({*sr.__all__, *sr.datasets.__all__} - {"datasets"}))
def test_each_exported_name_has_an_example(name):
    assert examples(getattr(sr, name, None) or getattr(sr.datasets, name))


@pytest.mark.parametrize(("owner", "member"), list(members()))
def test_each_method_has_an_example_and_each_attribute_is_in_its_class_example(owner, member):
    value = vars(owner)[member]
    assert value.__doc__
    assert re.search(rf"\.{member}\b", examples(value if inspect.isfunction(value) else owner))
