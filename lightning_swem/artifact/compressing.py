"""Compresses a saved model to a given size: its rarest words and weakest n-grams go, and the rest is quantised."""

import json
import math
import warnings
from typing import Any

import numpy as np
from safetensors.numpy import save

from lightning_swem.artifact.card import model_card
from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, fixed_files
from lightning_swem.artifact.model import Artifact, add_fingerprint
from lightning_swem.artifact.remote_code import AUTO_MAP
from lightning_swem.artifact.report import RunReport
from lightning_swem.artifact.sparse_tables import from_csr, letter_tensors, lexicon_size, spellings_of, to_csr
from lightning_swem.artifact.weights import Tensors, Weights, table_names, weight_name
from lightning_swem.core.errors import InputError
from lightning_swem.kernels.ngrams import MODULUS, hash_ngrams
from lightning_swem.kernels.words import char_ngrams_by_text
from lightning_swem.modeling.model_config import CENTRES
from lightning_swem.text.tokenizer import Tokenizer

_SPARE_BYTES = 7000  # for the header of the weights, the config's new keys, and the folder's own entry
_WORD_SHARE = 0.45  # of the budget, if the n-grams need the rest
_WORD_SHARE_WITH_CHAR_NGRAMS = 0.2  # since a dropped word then keeps its character n-grams
_MIN_ROWS = 100  # of a quantised table
_MIN_SPARSE_BYTES = 2000
_WORD_DIMENSIONS = (2, 4, 8)  # how many dimensions may share one byte, from the most exact
_NGRAM_DIMENSIONS = (1, 2, 4, 8)
_WANTED_WORDS = 10_000  # rather than keep fewer words, more dimensions share a byte
_WANTED_NGRAM_SHARE = 0.5  # likewise, of a hashed table's used rows
_COMMON_WORDS = 300  # their pairs are taken for the common bigrams
_KMEANS_ROWS = 20_000
_KMEANS_ITERATIONS = 12
_CSR_ROW_BYTES = 8  # a key and a start
_CSR_WEIGHT_BYTES = 6  # a column, and the weight in half precision


class TooSmallError(InputError):
    """The model does not fit the size that was asked for."""


def compress(saved: Artifact, max_bytes: int) -> Artifact:
    """Return a model whose files take at most `max_bytes`. The config must have been checked against the weights."""
    config = saved.config
    if config.compression:
        raise InputError(f"The model in {saved.folder} is compressed already; start from the one that it was made of.")
    if config.extra_channels:  # it may read the ids of words that are dropped here
        raise InputError(f"A model with the channel {config.extra_channels[0]!r} cannot be compressed.")
    tokenizer = saved.tokenizer.without_template() if config.pair_features else saved.tokenizer
    values = json.loads(saved.files[CONFIG_FILE])
    values.update(auto_map=AUTO_MAP, dtype="float32", compression={"words": []})

    # Set aside the tensors that shrink. The others count against the budget as they are, or in half precision.
    arrays = saved.arrays()
    parameters = sum(array.size for array in arrays.values())
    names = table_names(config)
    hashed = {key: arrays.pop(weight_name(name)) for key, name in names.items() if weight_name(name) in arrays}
    words = hashed.pop("words")
    sparse = _pop_tensors(arrays, "lexicon", "keys", "starts", "columns", "weight", "letters", "letter_starts")
    overlap = _pop_tensors(arrays, "overlap", "letters", "letter_starts", "commonness")
    arrays = {name: _to_half(array) for name, array in arrays.items()}
    files = fixed_files()

    def card(weight_bytes: int) -> bytes:
        return model_card(Config.from_dict(values), parameters, weight_bytes, RunReport())

    budget = max_bytes - _SPARE_BYTES - _size(files) - len(card(max_bytes)) - len(json.dumps(values, indent=2))
    budget -= sum(array.nbytes for array in arrays.values())

    # Share it between the words and the n-grams.
    min_hashed = {
        key: _table_bytes(len(table), table.shape[1], _NGRAM_DIMENSIONS[-1], _MIN_ROWS) for key, table in hashed.items()
    }
    min_ngram_bytes = sum(min_hashed.values())
    all_ngram_bytes = sum(_table_bytes(len(table), table.shape[1], 2, table.any(1).sum()) for table in hashed.values())
    if sparse:
        min_ngram_bytes += _MIN_SPARSE_BYTES
        all_ngram_bytes += _csr_bytes(sparse)
    min_words, word_costs = _word_costs(config, tokenizer)
    min_word_bytes = word_costs[_WORD_DIMENSIONS[-1]][min_words - 1]
    shortfall = min_word_bytes + min_ngram_bytes - budget
    if shortfall > 0:
        needed = math.ceil((max_bytes + shortfall) / 1e5) / 10
        raise TooSmallError(f"This model does not fit {max_bytes / 1e6:g} MB; pass --megabytes {needed:g} or more.")
    share = _WORD_SHARE_WITH_CHAR_NGRAMS if config.char_ngrams else _WORD_SHARE
    word_budget = min(max(share * budget, budget - all_ngram_bytes, min_word_bytes), budget - min_ngram_bytes)

    def add_table(key: str, table: np.ndarray, is_kept: np.ndarray, dimensions: int, importance: np.ndarray) -> None:
        if config.uses_codebook:
            is_kept = is_kept & table.any(1)  # zeros mark a word without a vector
        groups = math.ceil(table.shape[1] / dimensions)
        values["compression"][key] = [*table.shape, int(is_kept.sum()), groups]
        arrays.update(_as_saved(names[key], quantise(table, is_kept, groups, importance)))

    for dimensions in _WORD_DIMENSIONS:
        count = int(np.searchsorted(word_costs[dimensions], word_budget, "right"))
        if count >= max(min_words, min(_WANTED_WORDS, len(word_costs[dimensions]))):
            break
    budget -= word_costs[dimensions][count - 1]
    is_kept = np.arange(len(words)) < count
    if tokenizer.is_compiled:  # its ids go from the commonest word to the rarest, which then become OOV
        tokenizer = tokenizer.keep_first_words(count)
        values.update(vocab_size=tokenizer.vocab_size, first_byte_id=tokenizer.first_byte_id)
        is_kept = np.ones(tokenizer.vocab_size, bool)
        if tokenizer.first_byte_id is not None:  # the bytes' rows are never read
            is_kept[tokenizer.first_byte_id :][:256] = False
    size = values["vocab_size"]
    if config.uses_codebook:
        name = f"{config.encoder_prefix}word_clusters"
        arrays[name] = arrays[name][:size]
    add_table("words", words[:size], is_kept, dimensions, np.sqrt(_zipf(size)))

    if sparse:
        sparse_budget = (budget - min_ngram_bytes) // 2 + _MIN_SPARSE_BYTES if hashed else budget
        sparse |= letter_tensors(tokenizer, size, bool(config.char_ngrams))
        sparse |= _prune_sparse(sparse, Config.from_dict(values), tokenizer.vocab_size, sparse_budget)
        arrays |= _as_saved("lexicon", sparse)
        values["lexicon_size"] = lexicon_size(sparse)
        budget -= _csr_bytes(sparse)
    if overlap:
        overlap |= letter_tensors(tokenizer, size, config.overlap_letters > 1)
        arrays |= _as_saved("overlap", overlap | {"commonness": overlap["commonness"][:size]})
        values["overlap_letters"] = len(overlap["letters"])
    for key, table in hashed.items():
        strength = np.linalg.norm(table, axis=1)
        if key == "ngrams":
            for rows in _common_ngrams(size, min(2, config.ngram_order), len(table)):
                strength[rows] *= 4
        table_budget = (budget - sum(min_hashed.values())) // len(hashed) + min_hashed[key]
        add_table(key, table, *_strongest_rows(strength, table.shape[1], table_budget), np.ones(len(table)))

    files |= tokenizer.to_files(pairs=bool(config.pair_features)) | add_fingerprint(values, save(arrays), tokenizer)
    files[CARD_FILE] = card(len(files[WEIGHTS_FILE]))
    if _size(files) > max_bytes:
        raise TooSmallError(f"This model takes {_size(files) / 1e6:.2f} MB even so; raise --megabytes.")
    return Artifact(files)


def quantise(table: np.ndarray, is_kept: np.ndarray, groups: int, importance: np.ndarray) -> Tensors:
    """Make the tensors of a `QuantisedTable`, by k-means. `importance` (rows,) weighs each row's error."""
    from sklearn.cluster import KMeans

    rows = table[is_kept]
    importance = importance[is_kept]
    padded = np.pad(rows, [(0, 0), (0, -table.shape[1] % groups)])
    codes = np.zeros((len(rows), groups), np.uint8)
    centres = np.zeros((groups, CENTRES, padded.shape[1] // groups), np.float32)
    sample = np.argsort(-importance * np.random.default_rng(0).random(len(rows)))[:_KMEANS_ROWS]
    for group, parts in enumerate(np.hsplit(padded, groups)):
        if len(rows) <= CENTRES:
            codes[:, group] = np.arange(len(rows))
            centres[group, : len(rows)] = parts
            continue
        kmeans = KMeans(CENTRES, n_init=1, max_iter=_KMEANS_ITERATIONS, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct parts than centres
            kmeans.fit(parts[sample], sample_weight=importance[sample])
        codes[:, group] = kmeans.predict(parts)
        centres[group] = kmeans.cluster_centers_
    return {"kept": np.packbits(is_kept, bitorder="little"), "codes": codes, "centres": centres}


def _pop_tensors(arrays: Tensors, channel: str, *names: str) -> Tensors:
    """Take these tensors of a channel out of `arrays`. A model without the channel gives none."""
    return {name: arrays.pop(f"{channel}.{name}") for name in names if f"{channel}.{name}" in arrays}


def _as_saved(prefix: str, tensors: Tensors) -> Tensors:
    """Give tensors the names and the precision with which they are saved."""
    return {f"{prefix}.{name}": _to_half(tensor) for name, tensor in tensors.items()}


def _to_half(array: np.ndarray) -> np.ndarray:
    """Convert an array of floats with several axes to half precision, if its values fit."""
    fits = array.ndim > 1 and array.dtype.kind == "f" and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _size(files: dict[str, bytes]) -> int:
    return sum(map(len, files.values()))


def _table_bytes(rows: Any, width: int, dimensions: int, kept_rows: Any) -> Any:
    """Return the size of a quantised table in which so many `dimensions` share a byte. The rows may be arrays."""
    groups = math.ceil(width / dimensions)
    return (rows + 7) // 8 + kept_rows * groups + 2 * groups * CENTRES * math.ceil(width / groups)


def _csr_bytes(tensors: Tensors) -> int:
    return _CSR_ROW_BYTES * (len(tensors["keys"]) + 1) + _CSR_WEIGHT_BYTES * len(tensors["columns"])


def _word_costs(config: Config, tokenizer: Tokenizer) -> tuple[int, dict[int, np.ndarray]]:
    """Return the fewest words to keep and, for each of `_WORD_DIMENSIONS`, the bytes that the first 1, 2, ... take.

    A word takes room in the table, in the tokenizer and in the channels' buffers. A subword tokenizer keeps all.
    """
    spellings = bool(config.char_ngrams) + (config.overlap_letters > 1)
    numbers = config.has_sparse_ngrams + 2 * bool(config.overlap_buckets)  # `letter_starts` and `commonness`

    def buffer_bytes(words: list[str]) -> list[int]:
        return [4 * numbers + (len(word.encode(errors="replace")) + 1) * spellings for word in words]

    fixed = sum(buffer_bytes(tokenizer.words))
    if tokenizer.is_compiled:
        words = tokenizer.real_words
        min_words = min(len(words), max(_MIN_ROWS, tokenizer.highest_special_id + 1, max(config.field_ids or [0]) + 1))
        entries = [len(json.dumps({word: index}, ensure_ascii=False).encode()) for index, word in enumerate(words)]
        fixed += _size(tokenizer.keep_first_words(min_words).to_files()) - sum(buffer_bytes(words))
        costs = fixed + np.add(entries, buffer_bytes(words)).cumsum()
    else:
        min_words = config.vocab_size
        costs = np.full(min_words, fixed + _size(tokenizer.to_files()))
    counts = np.arange(1, len(costs) + 1)
    width = config.embedding_dim
    return min_words, {shared: costs + _table_bytes(counts, width, shared, counts) for shared in _WORD_DIMENSIONS}


def _zipf(words: int) -> np.ndarray:
    """Guess each id's frequency by Zipf's law, since ids go from the commonest word to the rarest."""
    return 1 / (np.arange(words) + 10)


def _common_ngrams(words: int, order: int, buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the buckets of all unigrams, and those of the n-grams up to `order` in each pair of common words."""
    ids = np.arange(words, dtype=np.int32)
    pairs = np.stack(np.meshgrid(ids[:_COMMON_WORDS], ids[:_COMMON_WORDS]), axis=-1).ravel()
    unigrams, _ = hash_ngrams(ids, np.arange(words + 1), 1, buckets, False)
    return unigrams, hash_ngrams(pairs, np.arange(0, len(pairs) + 1, 2), order, buckets, False)[0]


def _strongest_rows(strength: np.ndarray, width: int, budget: int) -> tuple[np.ndarray, int]:
    """Choose which rows of a hashed table to keep, and how many dimensions share a byte."""
    used = np.count_nonzero(strength)
    for dimensions in _NGRAM_DIMENSIONS:
        count = (budget - _table_bytes(len(strength), width, dimensions, 0)) // math.ceil(width / dimensions)
        if count >= used * (_WANTED_NGRAM_SHARE if dimensions > 1 else 1):
            break
    is_kept = np.zeros(len(strength), bool)
    is_kept[np.argsort(-strength, kind="stable")[: min(count, used)]] = True
    return is_kept, dimensions


def _prune_sparse(tensors: Tensors, config: Config, words: int, budget: int) -> Tensors:
    """Return the sparse n-gram channel's table with only the weights that are most likely to move a logit."""
    # Guess each row's frequency from those of the `words` that are kept.
    keys = tensors["keys"]
    zipf = _zipf(words)
    unigrams, pair_ngrams = _common_ngrams(words, 2, MODULUS)
    ngrams = [(unigrams, zipf), (pair_ngrams[2::3], np.outer(zipf[:_COMMON_WORDS], zipf[:_COMMON_WORDS]).ravel())]
    if config.char_ngrams:
        spellings = spellings_of(config, Weights(tensors), len(tensors["letters"]), config.char_ngrams)
        char_keys, offsets = char_ngrams_by_text(
            np.arange(words, dtype=np.int32), np.arange(words + 1), spellings, False
        )
        ngrams.append((char_keys, zipf.repeat(np.diff(offsets))))
    frequencies = np.full(len(keys), zipf[-1] / 4)  # that of an n-gram which no kept word has
    for queries, amounts in ngrams:
        rows = np.searchsorted(keys, queries)
        frequencies += np.bincount(rows, amounts * (keys[rows] == queries), len(keys))

    weight_keys, columns, weights = from_csr(tensors)
    rows = np.searchsorted(keys, weight_keys)
    order = np.argsort(-np.abs(weights) * np.sqrt(frequencies[rows]), kind="stable")
    costs = np.full(len(order), _CSR_WEIGHT_BYTES)
    costs[np.unique(rows[order], return_index=True)[1]] += _CSR_ROW_BYTES  # a row's first weight pays for the row
    kept = np.sort(order[costs.cumsum() <= budget - 2 * (_CSR_ROW_BYTES + _CSR_WEIGHT_BYTES)])
    return to_csr(weight_keys[kept], columns[kept], weights[kept])
