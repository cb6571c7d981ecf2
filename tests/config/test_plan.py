"""What `resolve` chooses. None of this needs a model."""

from dataclasses import FrozenInstanceError, replace

import pytest

from lightning_swem import InputError
from lightning_swem.config.options import Options
from lightning_swem.config.resolve import Statistics, resolve
from lightning_swem.tasks import MULTI_LABEL, TASKS

SMALL = Statistics(rows=900, characters=1e5, class_rows={"a": 500, "b": 400}, validation_rows=100, has_held_out=True)
SMALL = replace(SMALL, outputs=2)
AMPLE = replace(SMALL, rows=50_000, characters=3e7, class_rows={"a": 25_000, "b": 25_000})
PRETRAINED = {"vectors": "pretrained", "vector_width": 50}


def plan(data=SMALL, **options):
    return resolve(Options(**options), data)


def test_the_same_input_gives_the_same_frozen_value():
    assert plan() == plan() != plan(epochs=1)
    with pytest.raises(FrozenInstanceError):
        plan().schedule.epochs = 1


@pytest.mark.parametrize(
    ("rows", "batch_size", "epochs"), [(10, 8, 50), (360, 8, 7), (5000, 32, 3), (25_600, 256, 3), (10**6, 256, 3)]
)
def test_the_schedule_follows_the_rows(rows, batch_size, epochs):
    schedule = plan(replace(SMALL, rows=rows, class_rows={})).schedule
    assert (schedule.batch_size, schedule.epochs) == (batch_size, epochs)


@pytest.mark.parametrize(
    ("classes", "rows", "epochs"), [(10, 8000, 3), (64, 8000, 8), (150, 3000, 5), (64, 9950, 3), (300, 8000, 3)]
)
def test_many_classes_on_small_data_get_more_epochs(classes, rows, epochs):
    data = replace(SMALL, rows=rows, outputs=classes, class_rows=dict.fromkeys(range(classes), rows // classes))
    assert plan(data).schedule.epochs == epochs


def test_ample_data_gets_a_smaller_model_larger_batches_and_no_refit():
    def choices(plan):
        return plan.shape.embedding_dim, plan.shape.head_width, plan.schedule.epochs, plan.schedule.refit

    assert (choices(plan()), choices(plan(AMPLE))) == ((64, 128, 3, True), (32, 64, 2, False))
    assert plan(AMPLE).schedule.batch_size == 512
    assert choices(plan(replace(AMPLE, class_rows=dict.fromkeys(range(11), 9)))) == (64, 128, 3, False)


@pytest.mark.parametrize(
    ("data", "options", "mode"),
    [
        (SMALL, {}, "finetune"),
        (replace(SMALL, **PRETRAINED), {}, "frozen"),
        (replace(AMPLE, **PRETRAINED), {}, "finetune"),
        (replace(SMALL, **PRETRAINED), {"ngram_order": 0}, "finetune"),
        (replace(SMALL, **PRETRAINED), {"embedding_mode": "finetune"}, "finetune"),
        (replace(SMALL, vectors="trained"), {}, "finetune"),
    ],
)
def test_little_text_leaves_pretrained_vectors_frozen_and_says_so(data, options, mode):
    assert plan(data, **options).shape.embedding_mode == mode
    assert ("would spoil" in str(plan(data, **options))) == (mode == "frozen")


def test_a_lopsided_class_changes_the_weights_and_the_metric():
    lopsided = replace(SMALL, rows=9 * 28, class_rows={"a": 243, "b": 9})
    assert plan(lopsided).learning.class_weights == pytest.approx({"a": 1, "b": 9})
    assert (plan(lopsided).schedule.metric, "over 90%" in str(plan(lopsided))) == ("macro_f1", True)
    for unweighted in (plan(), plan(lopsided, class_weights="none"), plan(replace(lopsided, has_weights=True))):
        assert (unweighted.learning.class_weights, unweighted.schedule.metric) == (None, "accuracy")


def test_the_task_has_a_say_unless_the_encoder_or_the_user_has():
    tags = replace(SMALL, task=MULTI_LABEL, class_rows={})
    widths = [plan(tags, **options).shape.head_width for options in ({}, {"encoder": "cnn"}, {"head_width": 0})]
    assert widths == [1024, 256, 0]
    assert [plan(replace(tags, task=task)).schedule.metric for task in TASKS.values()] == ["accuracy", "macro_f1", "r2"]


@pytest.mark.parametrize(
    "options",
    [{"refit": False}, {"trainer": {"max_steps": 9}}, {"train_rows": 5}, {"encoder": "cnn"}, {"preset": "paper"}],
)
def test_only_the_plain_default_refits_unasked(options):
    assert not plan(**options).schedule.refit
    assert plan(**options | {"refit": True}).schedule.refit
    assert not plan(replace(SMALL, has_held_out=False), **options | {"refit": True}).schedule.refit


def test_the_papers_preset_has_none_of_the_refinements():
    shape, learning = (paper := plan(preset="paper", vectors="none")).shape, paper.learning
    assert (shape.ngram_order, shape.standardised, shape.embedding_dim, learning.optimizer) == (0, False, 300, "adam")
    assert (paper.schedule.epochs, paper.schedule.patience, paper.schedule.slack, paper.reasons) == (15, 3, 0, {})


def test_a_built_model_keeps_its_shape_and_gets_no_false_reason():
    built = plan().shape
    kept = resolve(Options(), AMPLE, built)
    assert kept.shape == built
    assert "small model" in str(plan(AMPLE))
    assert "small model" not in str(kept)


def test_it_is_told_in_two_lines():
    assert str(plan(replace(SMALL, is_paired=True), epochs=4)).splitlines() == [
        "Plan: classification of pairs by SWEM, with word vectors of 64 dimensions, word overlap; "
        "4 epochs in batches of 8, keeping the best by accuracy, then a refit.",
        "Why: on little data, the held-out rows are worth training on too.",
    ]


def test_options_that_the_data_contradicts_are_refused():
    with pytest.raises(InputError, match="embedding_dim is 9, but the word vectors have 50"):
        plan(replace(SMALL, **PRETRAINED), embedding_dim=9)


def test_character_ngrams_are_learned_unless_whole_words_say_enough():
    def letters(data=SMALL, **options):
        return plan(data, **options).shape.char_ngrams

    many = replace(SMALL, rows=10**6, characters=5e7)
    assert letters() == letters(many) == [1, 5]
    assert letters(replace(many, characters=5e8)) is letters(ngram_order=0) is letters(preset="paper") is None
    assert letters(replace(many, characters=5e8), char_ngrams="2,3") == [2, 3]
    assert plan(replace(SMALL, outputs=500), char_ngrams="none").shape.sparse_ngrams
