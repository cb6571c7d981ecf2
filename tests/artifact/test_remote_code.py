"""The code that a model folder carries, in which the files of `modeling/` are inlined."""

import ast
from collections import defaultdict

import numpy as np
from transformers import AutoTokenizer
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from tests.helpers import TEXTS


def test_a_folder_has_four_files_of_code_that_import_no_others(model_folder):
    others = {"configuration_swem", "model_config", "records"}
    assert {path.stem for path in model_folder.glob("*.py")} == {"modeling_swem", *others}
    for path in model_folder.glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level}
        assert imported <= others
        if path.stem == "modeling_swem":  # of a local folder, transformers 4 copies only the files that this one names
            assert imported == others


def test_no_top_level_name_has_two_meanings(model_folder):
    meanings = defaultdict(set)
    for node in ast.parse((model_folder / "modeling_swem.py").read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):  # the same import may come again
            for alias in node.names:
                meanings[alias.asname or alias.name].add((getattr(node, "module", None), alias.name))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            meanings[node.name].add(node.lineno)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    meanings[name.id].add(node.lineno)
    assert "SWEMModel" in meanings
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}


def test_the_folders_own_code_gives_our_logits(model_folder, predictor):
    """This is how `trust_remote_code=True` loads it where the package is missing."""
    model_class = get_class_from_dynamic_module("modeling_swem.SWEMForSequenceClassification", model_folder)
    assert model_class.__module__.startswith("transformers_modules.")
    inputs = AutoTokenizer.from_pretrained(model_folder)(TEXTS[:5], padding=True, return_tensors="pt")
    logits = model_class.from_pretrained(model_folder)(**inputs).logits
    np.testing.assert_allclose(logits.detach(), predictor.logits(TEXTS[:5]), atol=1e-4)
