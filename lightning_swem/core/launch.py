"""What a process knows of its siblings from its environment, before there is a Trainer."""

import os

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


def is_first_process() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES)


def launched_layout() -> dict[str, int]:
    """The Trainer's `devices` and `num_nodes`: those that torchrun has started, or else one device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {"devices": 1}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}
