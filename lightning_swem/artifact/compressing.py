"""A saved model's files, made to fit a size: its rarest words and weakest n-grams go, and the rest is quantised."""

import json
import warnings
from typing import Any

import numpy as np
from safetensors.numpy import save

from lightning_swem.artifact import thinning
from lightning_swem.artifact.belonging import add_fingerprint
from lightning_swem.artifact.card import model_card
from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import AUTO_MAP, CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, fixed_files
from lightning_swem.artifact.lexicon import letters_of, size_of
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.overlap import FIXED
from lightning_swem.artifact.packed import CENTRES, table_names, weight_name
from lightning_swem.artifact.report import RunReport
from lightning_swem.core.errors import InputError
from lightning_swem.kernels.ngrams import hash_ngrams
from lightning_swem.text.rules import BYTES
from lightning_swem.text.tokenizer import Tokenizer

_SPARE_BYTES = 8000  # for the header of the weights, the config's new keys, and the folder's own entry
_WORD_SHARES = 0.45, 0.2  # of the room, if the n-grams need the rest; the second if a dropped word is still spelled
_FEWEST_WORDS, _FEWEST_LEXICON_BYTES = 100, 2000
_WORD_PARTS, _NGRAM_PARTS = (2, 4, 8), (1, 2, 4, 8)  # numbers that may share a byte, from the most exact
_WANTED_WORDS, _WANTED_NGRAMS = 10_000, 0.5  # rather than keep fewer words, or a lesser share, more numbers share one
_COMMON_WORDS = 300  # their pairs are common n-grams
_FITTED_ROWS, _ITERATIONS = 20_000, 12


class TooSmallError(InputError):
    """The model does not fit the size that was asked for."""


def compressed(saved: Artifact, most_bytes: int) -> Artifact:
    """Its config must have been checked against its weights."""
    before, config = saved.config, json.loads(saved.files[CONFIG_FILE])
    arrays, tokenizer = saved.arrays(), saved.tokenizer.without_template() if before.pair_features else saved.tokenizer
    if before.compression:
        raise InputError(f"The model in {saved.folder} is compressed already; start from the one that it was made of.")
    if before.extra_channels:  # it may read the ids of words that are dropped here
        raise InputError(f"A model with the channel {before.extra_channels[0]!r} cannot be compressed.")
    names, parameters = table_names(before), sum(array.size for array in arrays.values())
    hashed = {key: arrays.pop(weight_name(name)) for key, name in names.items() if weight_name(name) in arrays}
    words, overlap = hashed.pop("words"), {name: arrays.pop(f"overlap.{name}") for name in FIXED if "overlap" in hashed}
    lexicon = {name.removeprefix("lexicon."): arrays.pop(name) for name in [*arrays] if name.startswith("lexicon.")}
    arrays = {name: _halved(array) if array.ndim == 2 else array for name, array in arrays.items()}
    config |= {"auto_map": AUTO_MAP, "dtype": "float32", "compression": {"words": []}}
    files = fixed_files()

    def card(weight_bytes: int) -> bytes:
        return model_card(Config.from_dict(config), parameters, weight_bytes, RunReport())

    fixed = [*files.values(), card(most_bytes), json.dumps(config, indent=2)]
    room = most_bytes - _SPARE_BYTES - sum(map(len, fixed)) - sum(array.nbytes for array in arrays.values())
    has_letters = before.overlap_letters > 1
    spellings, numbers = bool(before.char_ngrams) + has_letters, bool(lexicon) + 2 * bool(overlap)
    word_bytes = _WordBytes(words, tokenizer, spellings, numbers)
    least = {key: packed_bytes(its.shape, _FEWEST_WORDS, _groups(its, _NGRAM_PARTS[-1])) for key, its in hashed.items()}
    least_ngrams = sum(least.values())
    all_ngrams = sum(packed_bytes(its.shape, its.any(1).sum(), _groups(its, 2)) for its in hashed.values())
    if lexicon:
        room -= lexicon["bias"].nbytes
        least_ngrams, all_ngrams = least_ngrams + _FEWEST_LEXICON_BYTES, all_ngrams + thinning.whole_bytes(lexicon)
    if (lacking := word_bytes.least + least_ngrams - room) > 0:
        needed = np.ceil((most_bytes + lacking) / 1e5) / 10
        raise TooSmallError(f"This model does not fit {most_bytes / 1e6:g} MB; pass --megabytes {needed:g} or more.")
    for_words = min(
        max(_WORD_SHARES[bool(before.char_ngrams)] * room, room - all_ngrams, word_bytes.least), room - least_ngrams
    )
    count, groups, used = word_bytes.within(for_words)

    is_kept = np.arange(len(words)) < count
    if tokenizer.is_compiled:  # its ids run from the commonest word to the rarest, which then become unknown
        tokenizer = tokenizer.cut(count)
        size = config["vocab_size"] = tokenizer.vocab_size  # with any ids of bytes, whose rows are never read
        is_kept, config["first_byte_id"] = np.ones(size, bool), tokenizer.first_byte_id
        if tokenizer.first_byte_id is not None:
            is_kept[tokenizer.first_byte_id :][: len(BYTES)] = False
        words = words[:size]
        if (clusters := f"{before.encoder_prefix}word_clusters") in arrays:
            arrays[clusters] = arrays[clusters][:size]
    tables = {"words": (words, is_kept, groups, 1 / np.sqrt(np.arange(len(words)) + 10))}
    if lexicon:
        share = (room - used - least_ngrams) // 2 + _FEWEST_LEXICON_BYTES if hashed else room - used
        lexicon = thinning.thinned(lexicon, Config.from_dict(config), tokenizer, share)
        arrays |= {f"lexicon.{name}": _halved(its) if name == "weight" else its for name, its in lexicon.items()}
        config["lexicon_size"], used = size_of(lexicon), used + thinning.whole_bytes(lexicon)
    if overlap:
        size = config["vocab_size"]
        overlap = letters_of(tokenizer, size, has_letters) | {"commonness": overlap["commonness"][:size]}
        arrays |= {f"overlap.{name}": its for name, its in overlap.items()}
        config["overlap_letters"] = len(overlap["letters"])
    for key, table in hashed.items():
        strength, share = np.linalg.norm(table, axis=1), (room - used - sum(least.values())) // len(hashed) + least[key]
        if key == "ngrams":
            _favour_common(strength, Config.from_dict(config))
        tables[key] = (table, *_strongest(table, strength, share), np.ones(len(table)))
    for key, (table, is_kept, groups, weights) in tables.items():
        if before.encoder == "vlae":
            is_kept = is_kept & table.any(1)  # zeros mark a word without a vector
        config["compression"][key] = [*table.shape, int(is_kept.sum()), groups]
        tensors = pack(table, is_kept, groups, weights)
        arrays |= {f"{names[key]}.{part}": _halved(tensor) for part, tensor in tensors.items()}

    files |= tokenizer.to_files(pairs=bool(before.pair_features)) | add_fingerprint(config, save(arrays), tokenizer)
    files[CARD_FILE] = card(len(files[WEIGHTS_FILE]))
    if (size := sum(map(len, files.values()))) > most_bytes:
        raise TooSmallError(f"This model takes {size / 1e6:.2f} MB even so; raise --megabytes.")
    return Artifact(files)


def packed_bytes(shape: tuple[Any, ...], kept_rows: Any, groups: int) -> Any:
    """For a table's (rows, width). The two counts of rows may be arrays."""
    rows, width = shape
    return -(-rows // 8) + kept_rows * groups + 2 * groups * CENTRES * -(-width // groups)


def pack(table: np.ndarray, is_kept: np.ndarray, groups: int, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The tensors by their names. The `weights` (rows,) say how much each row's error counts."""
    from sklearn.cluster import KMeans

    rows, weights, size = table[is_kept], weights[is_kept], -(-table.shape[1] // groups)
    parts = np.pad(rows, [(0, 0), (0, groups * size - table.shape[1])]).reshape(len(rows), groups, size)
    codes, centres = np.zeros((len(rows), groups), np.uint8), np.zeros((groups, CENTRES, size), np.float32)
    sample = np.argsort(-weights * np.random.default_rng(0).random(len(rows)))[:_FITTED_ROWS]
    for group in range(groups):
        if len(rows) <= CENTRES:
            codes[:, group], centres[group, : len(rows)] = np.arange(len(rows)), parts[:, group]
            continue
        means = KMeans(CENTRES, init="k-means++", n_init=1, max_iter=_ITERATIONS, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct parts than centres
            means.fit(parts[sample, group], sample_weight=weights[sample])
        codes[:, group], centres[group] = means.predict(parts[:, group]), means.cluster_centers_
    return {"kept": np.packbits(is_kept, bitorder="little"), "codes": codes, "centres": centres}


def _halved(array: np.ndarray) -> np.ndarray:
    fits = array.dtype.kind == "f" and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _groups(table: np.ndarray, part: int) -> int:
    return -(-table.shape[1] // part)


class _WordBytes:
    """What the first words cost, in the table, the tokenizer, and the channels' `spellings` and `numbers` for each.

    A subword tokenizer keeps all of its own.
    """

    def __init__(self, table: np.ndarray, tokenizer: Tokenizer, spellings: int, numbers: int) -> None:
        self._table, self._fewest = table, len(table)

        def letters(words: list[str]) -> list[int]:
            return [4 * numbers + (len(word.encode(errors="replace")) + 1) * spellings for word in words]

        if tokenizer.is_compiled:
            words = tokenizer.real_words
            entries = [len(json.dumps({word: at}, ensure_ascii=False).encode()) for at, word in enumerate(words)]
            self._fewest = min(len(entries), max(_FEWEST_WORDS, tokenizer.highest_special_id + 1))
            fixed = (
                sum(map(len, tokenizer.cut(self._fewest).to_files().values()))
                + sum(letters(tokenizer.words))
                - sum(letters(words))
            )
            self._spelling = np.cumsum(entries) + np.cumsum(letters(words)) + fixed
        else:
            self._spelling = np.full(
                len(table), sum(map(len, tokenizer.to_files().values())) + sum(letters(tokenizer.words))
            )
        self.least = int(self._costs(_WORD_PARTS[-1])[self._fewest - 1])

    def _costs(self, part: int) -> np.ndarray:
        counts = np.arange(1, len(self._spelling) + 1)
        return self._spelling + packed_bytes((counts, self._table.shape[1]), counts, _groups(self._table, part))

    def within(self, room: float) -> tuple[int, int, int]:
        """How many words to keep, in how many groups, and the bytes that they take."""
        wanted = max(self._fewest, min(_WANTED_WORDS, len(self._spelling)))
        part = next((part for part in _WORD_PARTS if self._costs(part)[wanted - 1] <= room), _WORD_PARTS[-1])
        count = int(np.searchsorted(self._costs(part), room, "right"))
        return count, _groups(self._table, part), int(self._costs(part)[count - 1])


def _favour_common(strength: np.ndarray, config: Config) -> None:
    """Raise that of the n-gram table's rows for single words and common pairs."""
    words = np.arange(config.vocab_size, dtype=np.int32)
    pairs = np.stack(np.meshgrid(words[:_COMMON_WORDS], words[:_COMMON_WORDS]), axis=-1).ravel()
    for ids, length in ((words, 1), (pairs, 2)):
        shape = (min(length, config.ngram_order), len(strength), False)
        strength[hash_ngrams(ids, np.arange(0, len(ids) + 1, length), *shape)[0]] *= 4


def _strongest(table: np.ndarray, strength: np.ndarray, room: int) -> tuple[np.ndarray, int]:
    """Which rows to keep, and in how many groups."""
    used = np.count_nonzero(strength)
    for part in _NGRAM_PARTS:
        groups = _groups(table, part)
        count = (room - packed_bytes(table.shape, 0, groups)) // groups
        if count >= used * (_WANTED_NGRAMS if part > 1 else 1):
            break
    is_kept = np.zeros(len(table), bool)
    is_kept[np.argsort(-strength, kind="stable")[: min(count, used)]] = True
    return is_kept, groups
