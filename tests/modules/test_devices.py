import faulthandler
import socket
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning import Callback

from benchmarks import gpu
from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from tests.helpers import (
    BRIEFLY,
    POOLINGS,
    REVIEWS,
    ROOT,
    TEXTS,
    assert_same_weights,
    quiet_trainer,
    read_json,
    run,
    toy_vectors,
    write_vectors,
)
from tests.modules import ddp_script
from tests.modules.gpu import NO_KERNELS, visible_gpu
from tests.modules.test_without_waiting import CASES, trained

RECIPE = [ROOT / "recipes" / "yelp.py", "--data", REVIEWS, "--output", "out", "--epochs", 2, "--head-dropout", 0]
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def assert_is_one_processes_model(folder, command, scratch, *flags):
    command("train", REVIEWS, *RECIPE[5:], "--output", scratch, "--trainer.accelerator=cpu", *flags)
    metrics, expected = read_json(folder / "metrics.json"), read_json(scratch / "metrics.json")
    assert metrics == expected | {"validation": pytest.approx(expected["validation"]), "world_size": 2}
    ours, alone = (Predictor.from_pretrained(path).predict_proba(TEXTS) for path in (folder, scratch))
    np.testing.assert_allclose(ours, alone, atol=2e-3)


@pytest.mark.slow
def test_two_processes_train_and_score_as_one_does(tmp_path):
    run(sys.executable, "-m", "tests.modules.ddp_script", tmp_path, cwd=ROOT)
    for case in ddp_script.CASES:
        first, second = (torch.load(tmp_path / f"{case}-{rank}.pt") for rank in range(2))
        _, alone = ddp_script.train(case, devices=1)
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        assert first["rows"] == [23, 5 if case == "default" else 1]
        is_dense = any(word in case for word in ("their", "stock DDP", "cnn mixed"))
        assert first["sparse"] == (alone["sparse"] and not is_dense)
        if "mixed" in case:  # a sum of 16-bit numbers depends on how the rows are shared
            torch.testing.assert_close(first["predictions"], alone["predictions"], atol=0.02, rtol=0)
            continue
        for part in ("weights", "predictions"):
            torch.testing.assert_close(first[part], alone[part], atol=2e-4, rtol=1e-3)
        assert first["scores"] == pytest.approx(alone["scores"], abs=1e-4, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["lightning", "torchrun", pytest.param("nccl", marks=two_gpus)])
def test_a_recipe_on_two_devices_fetches_writes_and_pushes_once(launcher, hub, command, tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.write(write_vectors(tmp_path / "vectors.txt", toy_vectors()), "glove.840B.300d.txt")
    hub.repos["stanfordnlp/glove"] = {"glove.840B.300d.zip": (tmp_path / "glove.zip").read_bytes()}
    start = ["lightning", "run"]
    flags = [
        "--vectors=glove-840b",
        "--push-to-hub=me/model",
        f"--trainer.accelerator={'cuda' if launcher == 'nccl' else 'cpu'}",
    ]
    if launcher == "torchrun":
        start = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    else:
        flags.append("--trainer.devices=2")
    (folder := tmp_path / "work").mkdir()
    env = {"HF_HOME": str(tmp_path / "cache")}
    printed = run(*start, *RECIPE, *flags, cwd=folder, env=env).stdout
    assert (printed.count("Saved to out"), printed.count("It ran on 2 "), hub.commits) == (1, 1, ["me/model"])
    assert hub.requests.count("/api/repos/create") == 2  # the check, and the push
    assert hub.downloads == ["glove.840B.300d.zip"]
    assert [path.name for path in folder.iterdir()] == ["out"]
    assert "lightning-swem run yelp --data reviews.csv " in (card := (folder / "out" / "README.md").read_text())
    assert "--trainer.devices 2 " in card
    assert_is_one_processes_model(folder / "out", command, tmp_path / "alone", "--vectors", tmp_path / "vectors.txt")


@pytest.mark.slow
def test_under_torchrun_the_first_process_alone_meets_a_mistake(tmp_path):
    start = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    result = run(*start, *RECIPE, "--label=stars", cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr.count("has no column 'stars'")) == (1, 1)


@pytest.mark.slow
def test_two_nodes_with_no_disk_in_common(command, tmp_path):
    def node(rank):
        (tmp_path / rank).mkdir()
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "NODE_RANK": rank}
        flags = ["--trainer.num_nodes=2", "--trainer.accelerator=cpu", "--checkpoint-seconds=0"]
        return run("lightning", "run", *RECIPE, *flags, cwd=tmp_path / rank, env=env).stdout

    port = free_port()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(node, "01")
    assert ("on 2 nodes" in first, "Saved" in second, list((tmp_path / "1").iterdir())) == (True, False, [])
    assert_is_one_processes_model(tmp_path / "0" / "out", command, tmp_path / "alone")


@pytest.mark.slow
def test_folds_and_a_search_on_two_devices_in_mixed_precision(tmp_path):
    trainer = ["devices=2", "precision=bf16-mixed", "accumulate_grad_batches=2", "gradient_clip_val=1"]
    flags = ["--folds=2", "--search=9", "--batch-size=32", *(f"--trainer.{option}" for option in trainer)]
    run("lightning", "run", *RECIPE, *flags, cwd=tmp_path)
    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert (metrics["world_size"], len(metrics["folds"])) == (2, 2)
    assert metrics["test"]["accuracy"] > 0.6


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_nothing_falls_back_to_the_cpu_in_silence(command, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        command("train", REVIEWS, "--output", tmp_path, "--trainer.accelerator=gpu")
    assert "gpu" in capsys.readouterr().err
    assert "It ran on 1 CPU process of " in command("train", REVIEWS, "--output", tmp_path, *BRIEFLY).out
    assert (
        ", in bf16-mixed."
        in command("train", REVIEWS, "--output", tmp_path, *BRIEFLY, "--trainer.precision=16-mixed").out
    )


@pytest.mark.parametrize("flags", [[], ["--trainer.accelerator=auto"], ["--encoder=cnn"]])
def test_a_gpu_without_kernels_gives_way_to_the_cpu(flags, command, tmp_path, caplog):
    with visible_gpu(NO_KERNELS):
        printed = command("train", REVIEWS, "--output", tmp_path, *BRIEFLY, *flags).out
    assert "It ran on 1 CPU process of " in printed
    assert caplog.messages.count(f"torch cannot use the GPU ({NO_KERNELS}), so this runs on the CPU.") == 1


@pytest.mark.parametrize("accelerator", ["gpu", "cuda"])
def test_a_gpu_without_kernels_is_an_error_if_it_was_asked_for(accelerator, refusal, tmp_path):
    with visible_gpu(NO_KERNELS):
        assert NO_KERNELS in refusal("train", REVIEWS, "--output", tmp_path, f"--trainer.accelerator={accelerator}")


def test_what_cannot_work_is_refused_before_training(command, tmp_path, capsys):
    with pytest.raises(InputError, match="use precision 16-mixed"):
        quiet_trainer(precision="16-true").fit(SWEMModule(), TextDataModule(REVIEWS))
    with pytest.raises(SystemExit, match="2"):
        command("train", REVIEWS, "--output", tmp_path, "--trainer.devices=2", "--trainer.strategy=ddp_spawn")
    assert "choose ddp" in capsys.readouterr().err


class Watchdog(Callback):
    """Ends a stuck process with its stacks. gloo would wait half an hour, and then name only the rank that waited."""

    def setup(self, trainer, pl_module, stage):
        is_first = trainer.is_global_zero  # it goes last, since its end stops the others
        faulthandler.dump_traceback_later(245 if is_first else 240, exit=is_first)


@pytest.mark.slow
def test_spawned_processes_hand_back_the_model(tmp_path):
    module, data = SWEMModule(), TextDataModule(REVIEWS)
    assert data.classes == ["negative", "positive"]  # so it travels with its file read
    quiet_trainer(devices=2, strategy="ddp_spawn", max_epochs=3, callbacks=[Watchdog()]).fit(module, data)
    module.save_pretrained(tmp_path)
    assert Predictor.from_pretrained(tmp_path).predict(["great", "rude"]) == ["positive", "negative"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_gpu_trains_as_the_cpu_does(pooling, tmp_path):
    modules = {}
    for accelerator in ("cpu", "cuda"):
        torch.manual_seed(0)
        modules[accelerator] = SWEMModule(pooling, head_dropout=0)
        trainer = quiet_trainer(accelerator=accelerator, devices=1, max_steps=5)
        trainer.fit(modules[accelerator], TextDataModule(REVIEWS))
    assert_same_weights(modules["cuda"].cpu(), modules["cpu"], atol=1e-3, rtol=1e-2)
    modules["cuda"].save_pretrained(tmp_path)
    expected = torch.cat(trainer.predict(modules["cuda"], TextDataModule(TEXTS)))
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).predict_proba(TEXTS), expected, atol=1e-4)


def test_the_gpus_benchmark_runs_on_a_cpu():
    result = gpu.measure(str(REVIEWS), len(TEXTS) + 1, "cpu", batch_size=len(TEXTS))
    assert (result["rows_before_repeating"], result["steps_in_an_epoch"]) == (len(TEXTS), 2)
    assert [seconds > 0 for seconds in result["epoch_seconds"]] == [True, True]


class RefusingWaits(Callback):
    """But for the first steps, which set things up, and the last, whose loss is logged."""

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        torch.cuda.set_sync_debug_mode("error" if 4 <= index < trainer.num_training_batches - 2 else "default")

    def on_exception(self, trainer, module, exception):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=two_gpus)])
@pytest.mark.parametrize("case", CASES)
def test_a_step_on_a_gpu_never_waits_and_ends_as_on_the_cpu(case, devices):
    strategy = {"strategy": "ddp_spawn"} if devices > 1 else {}
    module = trained(case, accelerator="cuda", devices=devices, callbacks=[RefusingWaits()], **strategy)
    assert_same_weights(module.cpu(), trained(case), atol=1e-3, rtol=1e-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("encoder", ["swem", "vlae", "cnn", "lstm"])
def test_a_command_takes_the_gpu_and_learns_in_mixed_precision(encoder, precision, command, tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    trainer = [
        f"--trainer.precision={precision}",
        "--trainer.accumulate_grad_batches=2",
        "--trainer.gradient_clip_val=1",
    ]
    printed = command(
        "train", REVIEWS, "--output", tmp_path / "out", "--encoder", encoder, "--vectors", vectors, *trainer
    )
    assert f"It ran on 1 {torch.cuda.get_device_name()} device" in printed.out
    assert read_json(tmp_path / "out" / "metrics.json")["validation"]["accuracy"] > 0.7
