"""Each of Lightning's own tools has its effect on each module."""

import copy
import csv
import json

import lightning
import numpy as np
import onnxruntime
import pytest
import torch
from lightning.fabric.utilities.spike import TrainingSpikeException
from lightning.pytorch import callbacks, profilers
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import grad_norm
from safetensors.torch import load_file
from torch.nn.utils import prune

from lightning_swem import InputError, Predictor
from tests import kinds
from tests.helpers import LABELS, TEXTS, assert_same_weights, padded, quiet_trainer, randomised, toy_vectors

pytestmark = pytest.mark.filterwarnings("ignore")
MODULES = {
    "swem": ("swem", False),
    "vlae": ("vlae", False),
    "cnn": ("cnn", False),
    "lstm": ("lstm last", False),
    "pairs": ("swem", True),
}
ROWS, STEPS = 90, 3  # for training, in an epoch


class Case:
    def __init__(self, name, folder):
        (self.kind, self.paired), self.name, self.folder = MODULES[name], name, folder

    def module(self, **options):
        return kinds.make(self.kind, self.paired, **{"head_dropout": 0, "learning_rate": 0.002} | options)

    def sized(self, **options):
        data = self.data()
        return self.module(tokenizer=data.tokenizer, labels=data.classes, **options)

    def data(self, texts=TEXTS[:100], labels=LABELS[:100], batch_size=30):
        data = kinds.data(self.paired, texts, labels)
        data.batch_size = batch_size
        return data

    def trainer(self, *tools, **options):
        options = {"default_root_dir": self.folder, "num_sanity_val_steps": 0} | options
        return quiet_trainer(callbacks=list(tools), **options)

    def fit(self, *tools, module=None, data=None, ckpt_path=None, **options):
        module = module or self.module()
        self.trainer(*tools, **options).fit(module, data or self.data(), ckpt_path=ckpt_path)
        return module

    def logged(self, *tools, **options):
        """The values under each name."""
        logger = CSVLogger(self.folder)
        self.fit(*tools, logger=logger, log_every_n_steps=1, **options)
        with open(logger.experiment.metrics_file_path) as file:  # noqa: PTH123
            rows = list(csv.DictReader(file))
        return {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}

    def saved(self, module):
        """The weights in its folder, which must score as the module does."""
        module.save_pretrained(self.folder / "model")
        texts = TEXTS[:9]
        scores = Predictor.from_pretrained(self.folder / "model").predict_proba(
            texts, texts[::-1] if self.paired else None
        )
        np.testing.assert_allclose(scores, torch.cat(self.trainer().predict(module, self.data(texts, None))), atol=1e-5)
        return load_file(self.folder / "model" / "model.safetensors")

    def inputs(self, texts):
        ids, mask = padded(texts)
        return (ids, mask, (ids % 3 == 0).long()) if self.paired else (ids, mask)


class Watch(lightning.Callback):
    """Each step's rows and rates, and the weights after it."""

    def __init__(self):
        self.rows, self.rates, self.weights = [], [], []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append([group["lr"] for group in optimizer.param_groups])

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.rows.append(len(batch["labels"]))
        self.weights.append(copy.deepcopy(module.model.state_dict()))

    def assert_rates_fall_to_zero(self, first=0.002):
        steps = len(self.rates)
        assert [rates[0] for rates in self.rates] == pytest.approx([first * (1 - at / steps) for at in range(steps)])


def run_out_of_memory(module, most):
    def forward(head, arguments):
        if len(arguments[0]) > most:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    module.model.head.register_forward_pre_hook(forward)
    return module


def scale_batch_size(case):
    module, data, trainer = case.module(), case.data(batch_size=None), case.trainer(watch := Watch(), max_epochs=2)
    assert Tuner(trainer).scale_batch_size(module, datamodule=data, init_val=32, steps_per_trial=1) == 128
    trainer.fit(module, data)
    assert (watch.rows, module.plan.schedule.batch_size) == ([ROWS] * 2, 128)
    if case.name != "vlae":  # whose stages draw their seed after the trials
        assert_same_weights(module, case.fit(data=case.data(batch_size=128), max_epochs=2), atol=0, rtol=0)


def batch_size_finder(case):
    finder, watch = callbacks.BatchSizeFinder(init_val=15, steps_per_trial=1), Watch()
    module = case.fit(finder, watch, module=run_out_of_memory(case.sized(), 40), data=case.data(batch_size=None))
    assert (finder.optimal_batch_size, watch.rows, module.plan.schedule.batch_size) == (30, [30] * STEPS, 30)
    watch.assert_rates_fall_to_zero()
    data, trainer = case.data(labels=None, batch_size=None), case.trainer()
    Tuner(trainer).scale_batch_size(module, datamodule=data, method="predict", init_val=20, steps_per_trial=1)
    assert [len(scores) for scores in trainer.predict(module, data)] == [34, 33, 33]


def lr_find(case):
    module, data, trainer = case.module(), case.data(), case.trainer(watch := Watch(), max_epochs=5)
    found = Tuner(trainer).lr_find(module, datamodule=data, num_training=15, early_stop_threshold=None, max_lr=1e38)
    assert np.isfinite(found.results["loss"])[[0, -1]].tolist() == [True, False]
    module.learning_rate = 0.01
    trainer.fit(module, data)
    watch.assert_rates_fall_to_zero(0.01)


def learning_rate_finder(case):
    finder, watch, usual = callbacks.LearningRateFinder(num_training_steps=15, max_lr=0.1), Watch(), Watch()
    module = case.fit(finder, watch, max_epochs=5)
    assert module.learning_rate == finder.optimal_lr.suggestion() != 0.002
    watch.assert_rates_fall_to_zero(module.learning_rate)
    case.fit(usual, module=case.module(learning_rate=module.learning_rate))
    assert watch.rates[0] == usual.rates[0]


def pruning(case, permanent=True):
    tool = callbacks.ModelPruning(
        "l1_unstructured",
        parameter_names=["weight"],
        use_global_unstructured=False,
        amount=lambda epoch: 0.5 * (epoch == 0),
        use_lottery_ticket_hypothesis=False,
        make_pruning_permanent=permanent,
    )
    module = case.fit(tool, watch := Watch(), max_epochs=2)
    saved, before, last = case.saved(module), watch.weights[STEPS - 1], watch.weights[-1]
    masks = {name.removesuffix("_mask"): mask == 1 for name, mask in last.items() if name.endswith("_mask")}
    assert set(masks) == {name for name in saved if name.endswith(".weight")}
    for name, kept in masks.items():
        assert kept.float().mean() == pytest.approx(0.5, abs=0.02)
        assert not saved[name][~kept].any()
        is_frozen = case.name == "vlae" and name.startswith("swem.")
        assert saved[name][kept].equal(before[name][kept]) == is_frozen
    assert "validation" not in module.run_report().evaluations


def pruning_that_keeps_its_masks(case):
    pruning(case, permanent=False)


def pruning_by_hand(case):
    module = case.fit()
    prune.l1_unstructured(module.model.swem.embed_tokens, "weight", 0.9)
    case.fit(watch := Watch(), module=module)
    case.fit(usual := Watch())
    assert (case.saved(module)["swem.embed_tokens.weight"] == 0).float().mean() == pytest.approx(0.9, abs=0.01)
    assert watch.rates == usual.rates


def stochastic_weight_averaging(case):
    tool, watch = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2), Watch()
    module = case.fit(tool, watch, max_epochs=3)
    first, second = watch.weights[STEPS - 1], watch.weights[2 * STEPS - 1]  # as the later epochs start
    mean = {name: ((first[name].double() + second[name]) / 2).to(first[name].dtype) for name in first}
    torch.testing.assert_close(case.saved(module), mean)


def weight_averaging(case, decay=None):
    tool = callbacks.WeightAveraging() if decay is None else callbacks.EMAWeightAveraging(decay=decay)
    options = {"clusters": 8} if case.name == "vlae" else {}
    data, saver = case.data(TEXTS[:300], LABELS[:300], 68), callbacks.ModelCheckpoint(case.folder)
    module = case.fit(
        watch := Watch(), tool, saver, module=case.module(**options), data=data, enable_checkpointing=True
    )
    shares = [1 / 4] * 4 if decay is None else [decay**3, *((1 - decay) * decay**age for age in (2, 1, 0))]
    expected = dict(watch.weights[-1])
    for name, _ in module.model.named_parameters():
        expected[name] = sum(share * weights[name] for share, weights in zip(shares, watch.weights, strict=True))
    torch.testing.assert_close(case.saved(module), expected)
    loaded = type(module).load_from_checkpoint(saver.best_model_path)
    assert_same_weights(loaded, module)
    assert loaded.model.config.logit_scale == module.model.config.logit_scale != 1
    assert "validation" in module.run_report().evaluations


def exponential_moving_average(case):
    weight_averaging(case, decay=0.9)


def accumulation_scheduler(case):
    case.fit(callbacks.GradientAccumulationScheduler({1: 2}), watch := Watch(), max_epochs=3)
    assert len(watch.rates) == 3 + 2 + 2
    watch.assert_rates_fall_to_zero()


def backbone_finetuning(case):
    tool = callbacks.BackboneFinetuning(1, backbone_initial_lr=0.004, should_align=False)
    case.fit(tool, watch := Watch(), max_epochs=3)
    name = "swem.composition.weight" if case.name == "vlae" else "swem.embed_tokens.weight"
    first, frozen, thawed = (watch.weights[step] for step in (0, STEPS - 1, STEPS))
    assert not first["head.output.bias"].equal(frozen["head.output.bias"])
    assert first[name].equal(frozen[name])
    assert (thawed[name] - frozen[name]).abs().max() == pytest.approx(0.004, rel=0.02)  # Adam's first step is its rate
    assert [rates[-1] for rates in watch.rates[STEPS:]] == [0.004] * STEPS + [0.008] * STEPS


def monitors(case):
    logged = case.logged(
        callbacks.LearningRateMonitor(log_momentum=True, log_weight_decay=True),
        callbacks.DeviceStatsMonitor(cpu_stats=True),
        callbacks.ThroughputMonitor(lambda batch: len(batch["labels"]), lambda batch: len(batch["input_ids"])),
    )
    assert logged["lr-RowOptimizer/pg1"] == pytest.approx([0.002, 0.002 * 2 / 3, 0.002 / 3])
    assert logged["lr-RowOptimizer/pg1-momentum"] == [0.9] * STEPS
    assert logged["lr-RowOptimizer/pg2-momentum"] == logged["lr-RowOptimizer/pg2-weight_decay"] == [0] * STEPS
    assert logged["train/samples"] == [30, 60, 90]
    assert len(logged["DeviceStatsMonitor.on_train_batch_end/cpu_vm_percent"]) == STEPS


def summary_and_profilers(case):
    class Summary(callbacks.ModelSummary):
        def summarize(self, table, total, *others, **named):
            self.total = total

    for profiler, expected in [
        (profilers.SimpleProfiler, "training_step"),
        (profilers.AdvancedProfiler, "loss_of"),
        (profilers.PyTorchProfiler, "ProfilerStep"),
    ]:
        module = case.fit(summary := Summary(max_depth=-1), profiler=profiler(case.folder, "profile"), max_epochs=2)
        assert summary.total == sum(weight.numel() for weight in module.model.parameters())
        assert expected in (case.folder / "fit-profile.txt").read_text()


def timer_and_early_stopping(case):
    assert case.fit(callbacks.Timer({"seconds": 0}), max_epochs=9).trainer.global_step <= 1
    stopper = callbacks.EarlyStopping("val_loss", min_delta=9, patience=1)
    assert case.fit(stopper, max_epochs=9).trainer.current_epoch == 2


def checkpoint_on_exception(case):
    def fail(trainer, *others):
        if trainer.global_step == 4:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tools = callbacks.OnExceptionCheckpoint(case.folder), callbacks.LambdaCallback(on_train_batch_end=fail)
        case.fit(*tools, max_epochs=2, enable_checkpointing=True)
    resumed = case.fit(ckpt_path=case.folder / "on_exception.ckpt", max_epochs=2)
    assert_same_weights(resumed, case.fit(max_epochs=2), atol=0, rtol=0)


def spike_detection(case):
    def spoil(trainer, module, batch, index):
        if index == 7:
            module.model.head.output.bias.data[0] = 1000

    tools = callbacks.SpikeDetection(warmup=2, rtol=5), callbacks.LambdaCallback(on_train_batch_start=spoil)
    with pytest.raises(TrainingSpikeException):
        case.fit(*tools, data=case.data(batch_size=10))
    assert 7 in json.loads((case.folder / "skip_batches.json").read_text())


def prediction_writer(case):
    class Writer(callbacks.BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, scores, indices, *others):
            written.update(zip(indices, scores, strict=True))

    module, written, data = case.fit(), {}, case.data(TEXTS[:130], None)
    case.trainer(Writer()).predict(module, data)
    expected = torch.cat(case.trainer().predict(module, data))
    torch.testing.assert_close(torch.stack([written[row] for row in range(130)]), expected)


def clipping_and_anomaly_detection(case):
    def measure(trainer, module, *others):
        norms.append(float(grad_norm(module, 2)["grad_2.0_norm_total"]))

    norms = []
    case.fit(callbacks.LambdaCallback(on_train_batch_end=measure), gradient_clip_val=1e-3, detect_anomaly=True)
    assert norms == pytest.approx([1e-3] * STEPS, rel=1e-3)


def fabric_loop(case):
    data, fabric = case.data(), lightning.Fabric(accelerator="cpu", precision="bf16-mixed")
    module = case.sized(class_weights=[1, 50], learning_rate=0.05)
    if case.name == "vlae":
        with pytest.raises(InputError, match=r"train this module with Trainer\.fit first"):
            module.training_step(next(iter(data.train_dataloader())), 0)
        case.fit(module=module, data=data, max_steps=1)
    model, optimizer = fabric.setup(module, module.configure_optimizers())
    loader, rows = fabric.setup_dataloaders(data.train_dataloader()), 0
    for _ in range(8):
        for index, batch in enumerate(loader):
            optimizer.zero_grad()
            fabric.backward(model.training_step(batch, index))
            fabric.clip_gradients(model, optimizer, max_norm=1)
            optimizer.step()
            rows += len(batch["labels"])
    assert rows == 8 * ROWS
    batch = next(iter(fabric.setup_dataloaders(data.val_dataloader())))
    assert (
        model.eval()(batch["input_ids"], offsets=batch["offsets"]).softmax(1)[:, 1].mean() > 0.8
    )  # as it was weighted
    fabric.save(case.folder / "state.ckpt", {"model": model, "optimizer": optimizer})
    fabric.load(case.folder / "state.ckpt", {"model": (loaded := case.module())})
    torch.testing.assert_close(case.saved(loaded), module.model.state_dict())


OTHER_TEXTS = [[[4]], [[], [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8], [7], [2, 7, 1]], [[], []]]


def exportable(case):
    module = randomised(case.module(vocab_size=10, num_labels=3)).eval()
    return module, case.inputs([[1, 2, 3, 4, 6], [3, 5], [9, 8, 7]])


def assert_scores_as(module, case, score):
    for texts in OTHER_TEXTS:
        inputs = [torch.nn.functional.pad(tensor, (0, 1)) for tensor in case.inputs(texts)]
        torch.testing.assert_close(torch.as_tensor(score(*inputs)), module(*inputs), atol=1e-4, rtol=1e-4)


def export(case):
    module, example = exportable(case)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    torch.export.save(
        torch.export.export(module, example, dynamic_shapes=[sizes] * len(example)), case.folder / "a.pt2"
    )
    assert_scores_as(module, case, torch.export.load(case.folder / "a.pt2").module())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("swem", {"char_ngrams": (1, 5)}), ("pairs", {}), ("pairs", {"vectors": toy_vectors()})],
    ids=["spelling", "overlap", "alignment"],
)
def test_a_model_that_reads_letters_is_exported_and_traced(name, options, tmp_path):
    module = (case := Case(name, tmp_path)).fit(module=case.module(**options)).eval()
    example, sizes = exportable(case)[1], {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    program = torch.export.export(module, example, dynamic_shapes=[sizes] * len(example))
    torch.export.save(program, tmp_path / "a.pt2")
    assert_scores_as(module, case, torch.export.load(tmp_path / "a.pt2").module())
    assert_scores_as(module, case, module.to_torchscript(method="trace", example_inputs=example))


def torchscript(case):
    module, example = exportable(case)
    with pytest.raises(InputError, match='use method="trace"'):
        module.to_torchscript()
    if case.name == "lstm":
        with pytest.raises(ValueError, match=r"use torch\.export"):
            module.to_torchscript(method="trace", example_inputs=example)
        return
    module.to_torchscript(case.folder / "traced.pt", method="trace", example_inputs=example)
    assert_scores_as(module, case, torch.jit.load(case.folder / "traced.pt"))


def onnx(case):
    def score(*inputs):
        arrays = {its.name: tensor.numpy() for its, tensor in zip(session.get_inputs(), inputs, strict=True)}
        return session.run(["logits"], arrays)[0]

    module, example = exportable(case)
    module.to_onnx(case.folder / "model.onnx", example, export_params=True)
    session = onnxruntime.InferenceSession(case.folder / "model.onnx")
    assert_scores_as(module, case, score)
    with pytest.raises(InputError, match="'input_names' cannot be chosen"):
        module.to_onnx(case.folder / "model.onnx", example, input_names=["ids"])


def compilation(case):
    def backend(graph, example):
        graphs.append(graph.code)
        return graph

    module, graphs = case.module(), []
    torch.compiler.reset()
    case.trainer().fit(torch.compile(module, backend=backend), case.data())
    assert any("cross_entropy" in code for code in graphs)
    assert_same_weights(module, case.fit(), atol=0, rtol=0)


QUICK = [
    pruning, pruning_that_keeps_its_masks, pruning_by_hand, stochastic_weight_averaging, weight_averaging,
    exponential_moving_average, accumulation_scheduler, backbone_finetuning, monitors, timer_and_early_stopping,
    checkpoint_on_exception, spike_detection, prediction_writer, clipping_and_anomaly_detection, fabric_loop,
    torchscript, onnx,
]  # fmt: skip
SLOW = [scale_batch_size, batch_size_finder, lr_find, learning_rate_finder, summary_and_profilers, export, compilation]


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("tool", [*QUICK, *(pytest.param(tool, marks=pytest.mark.slow) for tool in SLOW)])
def test_a_tool_has_its_effect(tool, name, tmp_path):
    tool(Case(name, tmp_path))


def test_a_trainer_with_no_limit_keeps_the_pruned_weights_and_not_an_earlier_epochs(tmp_path):
    def spoil(trainer, module, *others):
        if trainer.current_epoch:
            module.model.head.output.bias.data[0] = 1000

    case = Case("swem", tmp_path)
    tool = callbacks.ModelPruning(
        "l1_unstructured", parameter_names=["weight"], amount=lambda epoch: 0.5 * (epoch == 1)
    )
    data = case.data(TEXTS[:40], LABELS[:40])
    module = case.fit(tool, callbacks.LambdaCallback(on_train_batch_end=spoil), data=data, max_epochs=None)
    weights = torch.cat([weight.flatten() for name, weight in case.saved(module).items() if name.endswith("weight")])
    assert module.model.head.output.bias[0] > 999
    assert (weights == 0).float().mean() >= 0.5
    assert module.plan.schedule.metric is None
