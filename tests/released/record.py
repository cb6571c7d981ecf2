"""Records what a release promises: `PYTHONPATH=RELEASE python tests/released/record.py NAME`.

RELEASE is a checkout of it, and NAME a new folder here. Never change what an earlier release left. The tests call the
same functions on today's code, and compare.
"""

import argparse
import inspect
import json
import re
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import lightning
import torch
import yaml
from lightning.pytorch.cli import LightningCLI
from safetensors.numpy import load_file

import lightning_swem
from lightning_swem import Predictor, PushToHub, Recipe, SWEMClassifier, TextDataModule
from lightning_swem.cli.main import main
from tests.formats import keep

HERE = Path(__file__).absolute().parent
EXAMPLE_FOLDER = Path("swem-calibrated", "model")  # within `formats/v1`
LABELS = ["good", "bad"] * (len(keep.ROWS) // 2)


def parameters(function):
    """In order, each as Python writes it, after its kind."""
    listed = inspect.signature(function).parameters.values()
    return [
        re.sub("<function .*>", "<function>", f"{item.kind.name} {item.replace(annotation=item.empty)}")
        for item in listed
    ]


def examples():
    """An object of each class that users meet, since some members exist only there."""
    predictor = Predictor.from_pretrained(keep.HERE / "v1" / EXAMPLE_FOLDER)
    modules = [name for name in lightning_swem.__all__ if name.endswith("Module") and name != "TextDataModule"]
    return {name: getattr(lightning_swem, name)(vocab_size=3, num_labels=2) for name in modules} | {
        "Explanation": predictor.explain("great food"),
        "Predictor": predictor,
        "PushToHub": PushToHub("me/model"),
        "Recipe": Recipe(name="reviews", hub_id="me/reviews"),
        "SWEMClassifier": SWEMClassifier(epochs=2, embedding_dim=3, head_width=4).fit(keep.ROWS, LABELS),
        "TextDataModule": TextDataModule(keep.ROWS, LABELS),
    }


def member(owner, name):
    """A method's parameters, or None for a value."""
    value = getattr(owner, name)
    return parameters(value) if inspect.ismethod(value) else None


def members(owner, named):
    """Those of `named` that this package gives it."""
    kinds = [kind for kind in type(owner).__mro__ if kind.__module__.startswith("lightning_swem")]
    ours = {name for kind in kinds for name in vars(kind)} | (set(dir(owner)) - set(dir(lightning.LightningModule())))
    return {name: member(owner, name) for name in sorted(ours & named) if not name.startswith("_")}


class ParsingError(Exception):
    pass


def parser_of(start, *arguments):
    def stop(parser, *arguments):
        raise ParsingError(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
        try:
            start(list(arguments))
        except ParsingError as stopped:
            return stopped.args[0]


def arguments_of(parser):
    """By flag, or for a positional argument, by its place."""
    described = {}
    places = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        facts = {"values": action.nargs, "required": action.required, "default": action.default}
        facts |= {"choices": action.choices and list(action.choices), "repeats": "Append" in type(action).__name__}
        facts = {name: fact for name, fact in facts.items() if fact is not None and fact is not False}
        described |= dict.fromkeys(action.option_strings or [f"#{places.index(action)}"], facts)
    return described


def commands():
    found = {"lightning-swem": arguments_of(parser_of(main))}
    found |= {name: arguments_of(parser_of(main, name)) for name in found["lightning-swem"]["#0"]["choices"]}
    return found | {"a recipe": arguments_of(parser_of(Recipe(name="reviews", hub_id="me/reviews").main))}


def saved_names(kind, folder):
    """The names within a model folder and a checkpoint of this kind, both newly trained."""
    keep.keep(kind, folder)
    checkpoint = torch.load(folder / "last.ckpt", weights_only=True)
    config = json.loads((folder / "model" / "config.json").read_bytes())
    names = {
        "tensors": load_file(folder / "model" / "model.safetensors"),
        "checkpoint": checkpoint,
        "state_dict": checkpoint["state_dict"],
        "hyper_parameters": checkpoint["hyper_parameters"],
        "auto_map": [f"{auto}={path}" for auto, path in config["auto_map"].items()],
        "config": config,
    }
    if kind == keep.COMPRESSED:
        names["compressed tensors"] = load_file(folder / "compressed" / "model.safetensors")
    return {part: " ".join(sorted(item)) for part, item in names.items()}


def fit_by_lightning_cli(*arguments):
    """In the working directory."""
    rows = "".join(f"{text},{label}\n" for text, label in zip(keep.ROWS, LABELS, strict=True))
    Path("rows.csv").write_text(f"text,label\n{rows}")
    options = {"subclass_mode_model": True, "subclass_mode_data": True, "seed_everything_default": 0}
    with mock.patch("sys.argv", ["main.py"]):
        return LightningCLI(args=["fit", "--trainer.max_epochs=1", "--trainer.accelerator=cpu", *arguments], **options)


def record_interface(objects):
    release = Path(lightning_swem.__file__).parents[1]
    manual = "\n".join(page.read_text("utf-8") for page in [release / "README.md", *release.glob("docs/**/*.md")])
    named = set(re.findall(r"[`.]([a-z_]+)[`( .\n\[,)]", manual))
    named = named - {"name"} | {"forward", "main", "classes_"}  # a chance match, and what it uses without saying so
    public = {name: getattr(lightning_swem, name) for name in lightning_swem.__all__}
    names = {name: {} for name in public}
    for name, item in public.items():
        with suppress(ValueError):  # an exception has no signature
            names[name]["parameters"] = parameters(item)
    return {"names": names, "members": {name: members(item, named) for name, item in objects.items()}}


def record_files(objects):
    objects["SWEMClassifier"].save_pretrained("saved")
    return {"files": sorted(path.name for path in Path("saved").iterdir())}


def record_lightning_cli(target):
    sizes = [f"--model.{name}={value}" for name, value in (keep.TINY | {"ngram_buckets": 31}).items()]
    data = ["--data=lightning_swem.TextDataModule", "--data.source=rows.csv"]
    cli = fit_by_lightning_cli("--model=lightning_swem.SWEMModule", *sizes, *data)
    config = yaml.safe_load(Path(cli.trainer.log_dir, "config.yaml").read_text())
    (target / "lightning-cli.yaml").write_text(yaml.safe_dump({part: config[part] for part in ("model", "data")}))
    checkpoint = torch.load(cli.trainer.checkpoint_callback.best_model_path, weights_only=True)
    torch.save(checkpoint | {"callbacks": {}}, target / "lightning-cli.ckpt")  # those hold this machine's paths
    return keep.outputs("swem", cli.model)


def write(path, value):
    """With a line for each entry of the first three levels, so that it can be read."""

    def lines(value, depth):
        if not (isinstance(value, dict) and value and depth < 3):
            return json.dumps(value)
        entries = (f"{' ' * depth} {json.dumps(key)}: {lines(part, depth + 1)}" for key, part in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{' ' * depth}}}"

    path.write_text(lines(value, 0) + "\n")


if __name__ == "__main__":
    (target := HERE / sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        objects = examples()
        write(target / "interface.json", record_interface(objects) | {"commands": commands()})
        write(target / "saved.json", {kind: saved_names(kind, Path(kind)) for kind in keep.KINDS})
        outputs = record_files(objects) | {"lightning-cli": record_lightning_cli(target)}
        write(target / "outputs.json", outputs)
