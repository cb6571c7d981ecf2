"""Whose choice holds: the flag's, the recipe's or the preset's."""

from lightning_swem.runs.settings import Settings


def test_a_flag_beats_the_recipe_which_beats_the_preset():
    paper = {"pooling": "max", "embedding_mode": "frozen", "batch_size": 32, "head_width": 100}
    settings = Settings(preset="paper", paper=paper, head_width=7)
    assert (settings.head_width, settings.batch_size, settings.pooling, settings.ngram_order) == (7, 32, "max", 0)
    other = Settings(preset="paper", paper=paper, encoder="lstm", vectors="none")
    assert (other.pooling, other.embedding_mode, other.embedding_dim) == (None, "finetune", 300)
    assert Settings(paper=paper).batch_size is None
    assert not Settings(preset="paper", paper={"keep_case": True}, tokenizer="own.json").keep_case


def test_a_recipes_settings_for_one_papers_encoder_leave_the_others_alone():
    swem = {"folds": 10, "head_width": 1000, "embedding_dropout": 0.7}
    settings = Settings(preset="paper", paper=swem, encoder="vlae", vectors="file")
    assert (settings.folds, settings.head_width, settings.embedding_dropout) == (10, None, None)
    vlae = {"encoder": "vlae", "clusters": 8, "code_size": 4, "head_dropout": 0.6, "cut": (0.8, 0.1, 0.1)}
    settings = Settings(preset="paper", paper=vlae, encoder="swem")
    assert (settings.cut, settings.head_dropout, settings.clusters, settings.drop) == (vlae["cut"], 0.2, None, None)
    assert Settings(preset="paper", paper=vlae, vectors="file", clusters=2).code_size is None
