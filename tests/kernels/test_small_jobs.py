"""A process's first few short texts are scored without Numba, and get the same numbers."""

import json
import sys

import numpy as np
import pytest

from lightning_swem import Predictor
from lightning_swem.kernels import interpreting, runtime
from lightning_swem.kernels.runtime import kernel, small_job
from tests.formats import keep
from tests.helpers import AWKWARD_TEXTS, TEXTS, fitted, python, run, toy_vectors

PROBES = [*AWKWARD_TEXTS[:-1], *TEXTS[:2], "Unbelievabley internationalisation at the CAFÉ, " + "ha" * 40]


@pytest.fixture
def new_process(monkeypatch):
    """Gives `small_job` an allowance, as if no kernel had been loaded yet."""

    def renew(steps=10**7, jobs=100):
        monkeypatch.setattr(runtime, "_small_jobs_left", jobs)
        monkeypatch.setattr(interpreting, "_steps_left", steps)

    return renew


def interpret_and_compile(job, new_process):
    runtime.compile_from_now_on()
    compiled = job()
    new_process()
    interpreted = job()
    assert runtime.can_interpret()
    assert 0 < interpreting._steps_left < 10**7
    return interpreted, compiled


@kernel
def mixed(numbers, wide):
    hashed = np.uint64(1)
    results = np.empty(len(numbers), np.int32)
    for at in range(len(numbers)):
        hashed = hashed * np.uint64(0x9E3779B97F4A7C15) + np.uint64(numbers[at])
        wide[at] = numbers[at] * numbers[at] // 3 + np.int8(numbers[at])
        results[at] = np.int64(hashed % np.uint64(2**40))
    return results


def test_integers_widen_and_wrap_as_in_numba(new_process):
    numbers = np.array([2**31 - 1, -(2**31), -1, 200, 70_000], np.int32)

    def job():
        wide = np.empty(5, np.int64)
        return mixed(numbers, wide), wide

    interpreted, compiled = interpret_and_compile(lambda: small_job(job, 5), new_process)
    np.testing.assert_equal(interpreted, compiled)
    assert type(interpreted[0]) is np.ndarray


@pytest.mark.parametrize(
    "options", [{}, {"char_ngrams": (2, 5)}, {"embedding_mode": "frozen", "vectors": toy_vectors(40)}]
)
def test_the_default_model_gives_the_very_same_bits(options, new_process, tmp_path):
    fitted(**options).save_pretrained(tmp_path)
    np.testing.assert_equal(
        *interpret_and_compile(lambda: Predictor.from_pretrained(tmp_path).logits(PROBES), new_process)
    )


@pytest.mark.parametrize("folder", sorted(keep.HERE.glob("v2/*/model")), ids=lambda path: path.parent.name)
def test_every_kind_agrees(folder, new_process):
    def outputs():
        predictor = Predictor.from_pretrained(folder)
        pairs = PROBES[::-1] if predictor.takes_pairs else None
        return np.hstack([predictor.encode(PROBES), *([predictor.logits(PROBES, pairs)] if predictor.labels else [])])

    np.testing.assert_allclose(*interpret_and_compile(outputs, new_process), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("steps", [0, 300, 3000, 10_000])
def test_a_job_that_runs_out_of_steps_is_done_again_compiled(steps, model_folder, predictor, new_process):
    runtime.compile_from_now_on()
    expected = predictor.logits(PROBES)
    new_process(steps)
    np.testing.assert_equal(Predictor.from_pretrained(model_folder).logits(PROBES), expected)
    assert interpreting._steps_left < 0


def test_a_new_process_loads_numba_only_once_it_keeps_asking(model_folder, predictor):
    code = """if True:
        import json, sys
        import lightning_swem.fasttext
        from lightning_swem import Predictor

        model, text = Predictor.from_pretrained(sys.argv[1]), sys.argv[2]
        model.predict([text]), model.top_k([text], 1), model.explain(text)
        lightning_swem.fasttext.load_model(sys.argv[1]).predict(text)
        print(json.dumps([[model.predict_proba([text]).tolist(), "numba" in sys.modules] for _ in range(20)]))
    """
    answers, has_numba = zip(*json.loads(python(code, model_folder, TEXTS[0]).stdout), strict=True)
    assert (has_numba[0], has_numba[-1]) == (False, True)
    assert list(answers) == [predictor.predict_proba(TEXTS[:1]).tolist()] * 20


def test_the_predict_command_answers_a_line_without_numba(model_folder, predictor):
    command = (sys.executable, "-X", "importtime", "-m", "lightning_swem.cli.main", "predict", model_folder)
    result = run(*command, "--top-k", 2, input=TEXTS[0])
    assert json.loads(result.stdout)["label"] == predictor.predict(TEXTS[:1])[0]
    assert "numpy" in result.stderr
    assert "numba" not in result.stderr
