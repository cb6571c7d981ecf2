"""Loads datasets from the Hub, by their configs and splits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_swem.artifact.hub import DatasetName, fetch
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

_MOST_CHOICES = 40  # of the configs or splits that an error lists


def load_splits(name: DatasetName, advice: str, revision: str | None = None) -> "DatasetDict":
    """Return all the splits of a dataset's config, from the Hub or else from the cache of `datasets`."""
    import datasets

    def load(offline: bool) -> "DatasetDict":
        # `load_dataset` has no argument for this, and without it retries for minutes before it looks in its cache.
        was_offline = datasets.config.HF_HUB_OFFLINE
        datasets.config.HF_HUB_OFFLINE = was_offline or offline
        try:
            return datasets.load_dataset(name.repo_id, name.config, revision=revision)
        except ValueError:
            if not offline:
                check_config()
            raise
        finally:
            datasets.config.HF_HUB_OFFLINE = was_offline

    def check_config() -> None:
        configs = datasets.get_dataset_config_names(name.repo_id, revision)
        if (name.config or datasets.get_dataset_default_config_name(name.repo_id, revision)) not in configs:
            problem = f"has no config {listing([name.config])}, only" if name.config else "has the configs"
            example = replace(name, config=configs[0])
            remedy = f"name one as in {example}, and any split as in {example.with_splits('SPLIT')}"
            raise InputError(f"{name.repo_id} {problem} {listing(configs, _MOST_CHOICES)}; {remedy}.")

    return fetch(name.repo_id, "dataset", load, advice, revision=revision)


def hub_parts(name: DatasetName, roles: Mapping[str, str], only: str | None) -> dict[str, "Dataset"]:
    """Return a dataset's splits by their roles. A split that is named alone stands for the dataset, as a file would.

    Args:
        roles: The role of each usual name of a split.
        only: The one role that is needed, if so.
    """
    is_alone = name.splits and "=" not in name.splits
    named = {only or "train": str(name.splits)} if is_alone else _named_roles(name, roles)
    splits = load_splits(name, "give the path of a local file or folder")
    available = list(map(str, splits))
    dataset = name.with_splits(None)
    choices = listing(available, _MOST_CHOICES)
    if missing := [split for split in named.values() if split not in available]:
        raise InputError(f"{dataset} has no split {listing(missing)}, only {choices}.")
    others = [] if is_alone else [split for split in available if split not in named.values()]
    chosen = {roles[split]: split for split in others if split in roles} | named
    unused = [split for split in others if split not in roles]
    example = unused[0] if unused else available[-1]
    if not chosen or (only and only not in chosen):
        problem = f"{dataset} has no {only or 'train, validation or test'} split, only {choices}"
        raise InputError(f"{problem}; name one, as in {name.with_splits(example)}.")
    if unused and not only and not named:
        role = "test" if "train" in chosen else "train"
        advice = f"to give one a role, write {name.with_splits(f'{role}={example}')}"
        notice(f"{dataset} also has {listing(unused, _MOST_CHOICES)}, which will not be used; {advice}.")
    return {role: splits[split] for role, split in chosen.items() if only in (None, role)}


def _named_roles(name: DatasetName, roles: Mapping[str, str]) -> dict[str, str]:
    """Parse `role=split,role=split` into each role's split."""
    pairs = [pair.partition("=") for pair in name.splits.split(",")] if name.splits else []
    named = {roles[role]: split for role, _, split in pairs if role in roles and split}
    if len(set(named.values())) < len(pairs):  # one split in two roles would be scored on its own training rows
        example = name.with_splits("train=SPLIT,test=OTHER")
        rule = f"each of the roles {listing(dict.fromkeys(roles.values()))} may be given one split of its own"
        raise InputError(f"The splits in {name} cannot be read: {rule}, as in {example}.")
    return named
