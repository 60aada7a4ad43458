"""What makes the code easy to move into: public names are explained, and no name is used twice."""

import graphlib
import inspect
import re
from collections import Counter
from pathlib import Path

import grimp
import pytest

import streamdata as sd
from streamdata import errors, stages
from streamdata.evaluation.predictions import Predictions
from streamdata.format import Field

ERRORS = [kind for kind in vars(errors).values() if inspect.isclass(kind)]
PUBLIC = [
    *(found for name in sd.__all__ if callable(found := getattr(sd, name))),
    *(kind for kind in ERRORS if issubclass(kind, sd.StreamDataError)),
    Predictions,
]
HANDED_OUT = (sd.Pack, Predictions)  # Users never make one.


def members(kind):
    """The methods and properties that users call. Those of fields are for the writer."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("streamdata")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    for name in [] if issubclass(kind, Field) else sorted(names):
        member = inspect.getattr_static(kind, name)
        member = getattr(member, "__func__", None) or getattr(member, "fget", member)
        member = getattr(member, "func", member)
        if inspect.isfunction(member) and member.__name__ == name:
            yield member


def arguments(public):
    if public in HANDED_OUT or public in ERRORS:
        return []
    function = public.__init__ if inspect.isclass(public) else public
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


EXPLAINED = dict.fromkeys(
    [*PUBLIC, *(member for kind in PUBLIC if inspect.isclass(kind) for member in members(kind))]
)


@pytest.mark.parametrize("public", EXPLAINED, ids=lambda public: public.__qualname__)
def test_a_docstring_gives_the_contract_and_each_argument(public):
    text = inspect.cleandoc(public.__doc__ or "")
    assert text.partition("\n\n")[0].endswith(".")
    in_prose = re.findall(r"`\**(\w+)", text)
    listed = re.findall(r"^    \**(\w+):", text, re.MULTILINE)
    assert [name for name in arguments(public) if name not in in_prose + listed] == []


@pytest.mark.parametrize("name", stages.__all__)
def test_a_stage_explains_its_own_arguments(name):
    """`field`, `into` and `prob` are the same for all, so the package explains them."""
    stage = getattr(stages, name)
    assert stage.__doc__.partition("\n")[0].endswith(".")
    own = set(inspect.signature(stage).parameters) - {"field", "into", "prob"}
    assert own <= set(re.findall(r"(?:`|^ +)(\w+)[`:]", stage.__doc__, re.MULTILINE))


def test_no_two_classes_share_a_name():
    texts = (path.read_text() for path in Path(sd.__file__).parent.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    # The second Layout is that of an item, in stages/items.py.
    assert {name for name, count in names.items() if count > 1} == set()


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too, and so do those under TYPE_CHECKING."""
    graph = grimp.build_graph("streamdata", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "streamdata.media.files" in imports["streamdata.format.members"]
    graphlib.TopologicalSorter(imports).prepare()  # Its error lists a circle.
