"""Pretrained vectors: a GloVe or word2vec text file, or a Hugging Face model's input table."""

import io
import json
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from hiernn._plugins import import_extra
from hiernn.data._fields.tokens import TokenField
from hiernn.data._parse.text import compiled
from hiernn.data._read.files import open_bytes
from hiernn.data._schema import Schema
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)

_TABLE = re.compile(
    r"(^|\.)(word_embeddings|wte|embed_tokens|tok_embeddings|shared)\.weight$|^embeddings$"
)
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\w[\w./-]*)?")
_TOKENIZER = "tokenizer.json"
_FILE_SUFFIXES = (".txt", ".vec", ".gz", ".bz2", ".xz", ".zip", ".zst", ".bin")
# This is large beside an optimiser's step, so that tuning does not wash the vectors out.
_REDUCED_STD = 0.3


@dataclass(frozen=True)
class Pretrained:
    tokens: list[str]
    vectors: np.ndarray  # (tokens, features)
    tokenizer: str | None = None
    pinned_name: str | None = None  # NAME@COMMIT, if it came from Hugging Face

    def reduced(self, size: int | None) -> Self:
        """On its `size` principal components, if a size is given."""
        if not size:
            return self
        if size > self.vectors.shape[1]:
            raise HiernnError(
                f"model.pretrained_size is {size}, but the vectors have only "
                f"{self.vectors.shape[1]} features."
            )
        centred = self.vectors - self.vectors.mean(0)
        vectors = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -size:]
        return replace(self, vectors=vectors * (_REDUCED_STD / vectors.std()))

    def applied(
        self, schema: Schema, most_tokens: int, seed: int
    ) -> tuple[Schema, dict[str, np.ndarray]]:
        """The schema with these tokens added to its vocabularies, and the table of each such field."""
        fields, tables = list(schema.fields), {}
        for index, field in _served(schema):
            # Files list frequent words first, so of two that are one token the first is kept.
            rows: dict[str, int] = {}
            for row, word in enumerate(self.tokens):
                rows.setdefault(field.token_for(word), row)
            name, vocabulary = field.name, field.vocabulary
            if not (found := sum(token in rows for token in vocabulary)):
                raise HiernnError(f"model.pretrained has none of the tokens of '{name}'.")
            _log.info(
                f"'{name}': {found:,} of {len(vocabulary):,} training tokens have a pretrained vector"
            )
            # A token that training never saw still has a meaning, unless it is what is predicted.
            if not schema.predicts_next:
                vocabulary = list(dict.fromkeys([*vocabulary, *rows]))[:most_tokens]
            tables[name] = self._table([-1, *(rows.get(token, -1) for token in vocabulary)], seed)
            fields[index] = field.updated(
                vocabulary=vocabulary, pretrained_size=self.vectors.shape[1]
            )
        return schema.updated(fields=tuple(fields), pretrained=self.pinned_name), tables

    def _table(self, rows: Sequence[int], seed: int) -> np.ndarray:
        table, is_absent = self.vectors[rows], np.array(rows) < 0
        noise = np.random.default_rng(seed).standard_normal(table[is_absent].shape)
        table[is_absent] = noise * self.vectors.std() / 2
        return table


def _served(schema: Schema) -> list[tuple[int, TokenField]]:
    fields = [
        (at, field) for at, field in enumerate(schema.fields) if isinstance(field, TokenField)
    ]
    claims = [field.claim_to_vectors(is_leader=index == schema.leader) for index, field in fields]
    if not any(claims):
        raise HiernnError("model.pretrained is set, but the items are neither text nor categories.")
    return [pair for pair, claim in zip(fields, claims, strict=True) if claim == max(claims)]


def load_pretrained(source: str) -> Pretrained:
    path = Path(source).expanduser()
    if path.is_file():
        return _read_text(path)
    if path.is_dir():
        return _read_model(source, partial(_file_in, path))
    name, _, commit = pinned(source, "model.pretrained", _TOKENIZER).partition("@")
    model = _read_model(source, partial(_fetched, name, commit))
    return replace(model, pinned_name=f"{name}@{commit}")


def pinned(source: str, key: str, file: str = "modules.json") -> str:
    """A model's folder in full; or for one on Hugging Face, which must have `file`, NAME@COMMIT."""
    if (path := Path(source).expanduser()).is_dir():
        return str(path.absolute())
    name, _, revision = source.partition("@")
    if Path(name).suffix in _FILE_SUFFIXES or not _HUB_NAME.fullmatch(source):
        raise HiernnError(f"{key}: there is no file or folder {source}.")
    # The cache keeps each file in a folder that is named after its commit.
    return f"{name}@{_fetched(name, revision or None, file, key).parent.name}"


def _read_text(path: Path) -> Pretrained:
    """A token and its numbers on each line. word2vec's first line has the two counts."""
    tokens, rows, width, promised = [], [], 0, None
    with open_bytes(path) as file:
        try:
            for number, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1):
                if not (line := line.rstrip("\r\n\t ").replace("\t", " ")):
                    continue
                if not width and (header := re.fullmatch(r"(\d+) (\d+)", line)):
                    promised, width = map(int, header.groups())
                    continue
                width = width or line.count(" ")
                token, *numbers = line.rsplit(" ", width)  # A few GloVe tokens hold spaces.
                tokens.append(token)
                rows.append(_vector(token, numbers, width, f"{path}, line {number}"))
        except UnicodeDecodeError:
            raise HiernnError(
                f"{path} is not UTF-8 text. Save word2vec's vectors with binary=False."
            ) from None
    if not rows or promised not in (None, len(rows)):
        but = f", but its first line says {promised}" if promised else ""
        raise HiernnError(f"{path} has {len(rows)} vectors{but}.")
    return Pretrained(tokens, np.stack(rows))


def _vector(token: str, numbers: list[str], width: int, place: str) -> np.ndarray:
    try:
        vector = np.array(numbers, np.float32)
    except ValueError:
        vector = np.zeros(0, np.float32)
    is_whole = 0 < width == len(vector) and np.isfinite(vector).all()
    if not is_whole or re.search(r" -?\d+\.\d+$", token):
        raise HiernnError(
            f"{place} is not a token and {width or 'its'} finite numbers, divided by spaces."
        )
    return vector


def _read_model(source: str, file: Callable[[str], Path]) -> Pretrained:
    tokenizer = import_extra("tokenizers", "pretrained").Tokenizer.from_file(str(file(_TOKENIZER)))
    try:
        weights = file("model.safetensors")
    except HiernnError as whole:
        try:
            shards = json.loads(file("model.safetensors.index.json").read_bytes())["weight_map"]
        except HiernnError:
            raise whole from None
        weights = file(shards[_table_name(list(shards), source)])
    with import_extra("safetensors", "pretrained").safe_open(weights, "pt") as tensors:
        table = tensors.get_tensor(_table_name(tensors.keys(), source)).float().numpy()
        # model2vec lets tokens share a row, and gives each a weight of its own.
        if "mapping" in (names := tensors.keys()):
            table = table[tensors.get_tensor("mapping").numpy()]
        if "weights" in names:
            table = table * tensors.get_tensor("weights").float().numpy()[:, None]
    ids = {token: row for token, row in compiled(tokenizer).get_vocab().items() if row < len(table)}
    tokens = sorted(ids, key=ids.__getitem__)
    return Pretrained(tokens, table[[ids[token] for token in tokens]], tokenizer.to_str())


def _table_name(names: Sequence[str], source: str) -> str:
    if not (found := [name for name in names if _TABLE.search(name)]):
        raise HiernnError(
            f"model.pretrained: {source} has no table of input embeddings that hiernn knows by name."
        )
    return min(found, key=len)


def _file_in(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise HiernnError(f"model.pretrained: {folder} has no {name}.")
    return folder / name


def _fetched(model: str, revision: str | None, name: str, key: str = "model.pretrained") -> Path:
    hub = import_extra("huggingface_hub", key.partition(".")[2])
    try:
        return Path(hub.hf_hub_download(model, name, revision=revision))
    except (OSError, ValueError) as error:
        at = f" at the revision {revision}" if revision else ""
        raise HiernnError(
            f"{key}: '{model}' is no file or folder, and its {name} could not be "
            f"fetched from Hugging Face{at}: {str(error).strip().splitlines()[0]}"
        ) from None
