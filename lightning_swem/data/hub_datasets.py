"""Datasets on the Hub, with their configs and splits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning_swem.artifact.downloads import fetch
from lightning_swem.artifact.names import DatasetName
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import notice

_MOST_CHOICES = 40


def load_splits(name: DatasetName, advice: str, revision: str | None = None) -> Mapping[str, Any]:
    """All the splits of its config by their own names, from the Hub or else from the cache of `datasets`."""

    def load(offline: bool) -> Any:
        import datasets

        # `load_dataset` has no argument for this, and without it retries for minutes before it looks in its cache.
        before = datasets.config.HF_HUB_OFFLINE
        datasets.config.HF_HUB_OFFLINE = before or offline
        try:
            return datasets.load_dataset(name.repo_id, name.config, revision=revision)
        except ValueError:
            if not offline:
                _check_config(name, revision)
            raise
        except datasets.exceptions.DatasetsError as error:  # some are of no built-in kind
            raise RuntimeError(first_line(error.__cause__ or error)) from error
        finally:
            datasets.config.HF_HUB_OFFLINE = before

    return fetch(name.repo_id, "dataset", load, advice, revision=revision)


def _check_config(name: DatasetName, revision: str | None) -> None:
    import datasets

    configs = datasets.get_dataset_config_names(name.repo_id, revision)
    if (name.config or datasets.get_dataset_default_config_name(name.repo_id, revision)) not in configs:
        problem = f"has no config {listing([name.config])}, only" if name.config else "has the configs"
        example = replace(name, config=configs[0])
        advice = f"name one as in {example}, and any split as in {example.with_splits('SPLIT')}"
        raise InputError(f"{name.repo_id} {problem} {listing(configs, _MOST_CHOICES)}; {advice}.")


def hub_parts(name: DatasetName, roles: Mapping[str, str], only: str | None) -> dict[str, Any]:
    """Its splits by their roles. One that is named alone stands for the whole dataset, as a file would.

    Args:
        roles: The role of each usual name of a split.
        only: The one role that is needed, if so.
    """
    is_alone = name.splits is not None and "=" not in name.splits
    named = {only or "train": str(name.splits)} if is_alone else _named_roles(name, roles)
    splits = load_splits(name, "give the path of a local file or folder")
    whole, choices = name.with_splits(None), listing(map(str, splits), _MOST_CHOICES)
    if missing := [split for split in named.values() if split not in splits]:
        raise InputError(f"{whole} has no split {listing(missing)}, only {choices}.")
    others = [] if is_alone else [str(split) for split in splits if split not in named.values()]
    chosen = {roles[split]: split for split in others if split in roles} | named
    unused = [split for split in others if split not in roles]
    example = next(iter(unused), str(list(splits)[-1]))
    if not chosen or (only and only not in chosen):
        wanted = only or "train, validation or test"
        advice = f"name one, as in {name.with_splits(example)}"
        raise InputError(f"{whole} has no {wanted} split, only {choices}; {advice}.")
    if unused and not only and not named:
        role = "test" if "train" in chosen else "train"
        advice = f"to give one a role, write {name.with_splits(f'{role}={example}')}"
        notice(f"{whole} also has {listing(unused, _MOST_CHOICES)}, which will not be used; {advice}.")
    return {role: splits[split] for role, split in chosen.items()}


def _named_roles(name: DatasetName, roles: Mapping[str, str]) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in name.splits.split(",")] if name.splits else []
    named = {roles[role]: split for role, _, split in pairs if role in roles and split}
    if len(set(named.values())) < len(pairs):  # one split in two roles would be scored on its own training rows
        example = name.with_splits("train=SPLIT,test=OTHER")
        rule = f"each of the roles {listing(dict.fromkeys(roles.values()))} may be given one split of its own"
        raise InputError(f"The splits in {name} cannot be read: {rule}, as in {example}.")
    return named
