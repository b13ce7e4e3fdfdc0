import ast
import re
from pathlib import Path

import pytest

import jaxpar

LAYERS = [
    ["core"],
    ["physics"],
    ["replay", "envs"],
    ["agents"],
    ["engine"],
    ["config"],
    ["storage"],
    ["experience"],
    ["training"],
    ["adapters", "checks", "outputs"],
    ["cli"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


@pytest.mark.parametrize("layer", HEIGHT)
def test_imports_point_down(layer):
    imported = {
        node.module.split(".")[1]
        for path in (Path(jaxpar.__file__).parent / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxpar.")
    }
    assert imported
    assert [other for other in imported - {layer} if HEIGHT.get(other, 0) >= HEIGHT[layer]] == []


def test_nothing_private_to_jax_is_used_and_nothing_is_mocked():
    for path in Path(jaxpar.__file__).parent.rglob("*.py"):
        assert not re.search(r"jax\._src|unittest", path.read_text()), path
