"""What a process knows of its siblings from its environment, before there is a Trainer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


def is_first_process() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES)


def launched_layout() -> dict[str, int]:
    """The Trainer's `devices` and `num_nodes`: those that torchrun has started, or else one device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {"devices": 1}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}


@contextmanager
def first_process_first() -> Iterator[None]:
    """Have a node's other processes wait until its first has downloaded and cached what they all read.

    Lightning starts them only after that. torchrun starts all at once, so they wait on its store.
    """
    environment = os.environ
    if environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or environment["LOCAL_WORLD_SIZE"] == "1":
        yield
        return
    from torch.distributed import TCPStore

    store = TCPStore(environment["MASTER_ADDR"], int(environment["MASTER_PORT"]))
    key = f"lightning-swem/read/{environment['TORCHELASTIC_RESTART_COUNT']}/{environment['GROUP_RANK']}"
    if environment["LOCAL_RANK"] != "0":
        store.wait([key], timedelta(days=1))  # if the first one fails, torchrun ends the others
    yield
    store.set(key, "done")
