"""The rule for every output: it may replace only an earlier output of the same kind.

Such a file is recognised by its content, so it is still known after it has been moved or copied.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from hiernn._files import as_path, is_url
from hiernn._plugins import import_extra
from hiernn.data import list_files
from hiernn.errors import HiernnError

# Says whether hiernn wrote a file. It may raise any error on a file of another format.
Recogniser = Callable[[Path], bool]

_RESULT_COLUMN = re.compile(
    r"(.+/)?(prediction(_\d+)?|probabilities|probability_.*|label_\d+|reasons|surprise|attention|"
    r"wait|kinds|quantiles|quantile_.*)",
    re.DOTALL,
)
_EMBEDDING_COLUMN = re.compile(r"embedding(_\d+)?")
_CONFIG_GROUPS = {"seed", "checkpoint_minutes", "data", "model", "task", "optimizer", "trainer"}


def check_replaceable(
    path: Path, is_own: Recogniser, *, inputs: Iterable[str] = (), key: str = "output"
) -> None:
    """Refuse to write `path` if the job reads it, or if hiernn did not write it.

    Args:
        inputs: the files, folders and globs that the job reads.
        key: the setting that chose `path`.
    """
    if not path.exists():
        return
    if any(_is_within(path, pattern) for pattern in inputs):
        raise HiernnError(f"{key} would overwrite {path}, which is an input.")
    is_empty = path.is_file() and path.stat().st_size == 0
    if not is_empty and not is_recognised(path, is_own):
        raise HiernnError(
            f"{key} would overwrite {path}, which hiernn did not write for this purpose. "
            f"Move that file, or choose another {key}."
        )


def output_path(
    name: str, suffix: str, is_own: Recogniser, inputs: Iterable[str] = (), key: str = "output"
) -> Path:
    """The file that the setting `key` names, if it may be written."""
    if (path := as_path(name)).suffix.lower() != suffix:
        raise HiernnError(f"{key} must name a file that ends in {suffix}, not '{name}'.")
    check_replaceable(path, is_own, inputs=inputs, key=key)
    return path


def is_recognised(path: Path, is_own: Recogniser) -> bool:
    try:
        return path.is_file() and is_own(path)
    except (HiernnError, OSError):
        raise
    except Exception:  # Each parser has its own errors for a file that is not in its format.
        return False


def _is_within(path: Path, pattern: str) -> bool:
    with suppress(HiernnError):  # An input that cannot be found cannot be overwritten either.
        if is_url(path):
            source = pattern.rstrip("/")
            return fnmatchcase(str(path), source) or f"{path}/".startswith(f"{source}/")
        if pattern.startswith("file://") or not is_url(pattern):
            return any(map(path.samefile, list_files([str(as_path(pattern))])))
    return False


def holds(pattern: bytes) -> Recogniser:
    """A recogniser of files in whose first megabyte the regular expression `pattern` is found."""

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return re.search(pattern, file.read(1 << 20)) is not None

    return is_own


is_report = holds(rb"\A<!DOCTYPE html>(\s.*){4,8}\"default-src 'none'; style-src 'unsafe-inline'")
is_curves = holds(rb"\A\W*step\W+epoch\W+(train/loss|lr)\b")
is_importance = holds(rb"\Ainput,name,importance,spread,metric,score,samples\s")
is_leaderboard = holds(rb"\A(\s*\Z|(.*,)?runs,(.*,)?checkpoint\b)")
is_demo_data = holds(rb'\A\{"id": "(train|val|test)-0", "sentences": ')
is_sweep_config = holds(rb"(?s)\Ahydra:\s.*hiernn\.conf")


def is_scores(path: Path) -> bool:
    scores = json.loads(path.read_bytes())
    is_numeric = all(isinstance(value, int | float) for value in scores.values())
    return is_numeric and "test/count" in scores and "val/count" not in scores


def is_job_record(path: Path) -> bool:
    return json.loads(path.read_bytes()).keys() - {"pruned", "release"} == {"overrides", "error"}


def is_config(path: Path) -> bool:
    return yaml.safe_load(path.read_bytes()).keys() >= _CONFIG_GROUPS


def config_yaml(config: object) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def is_unedited_config(path: Path) -> bool:
    text = path.read_text("utf-8")
    return is_config(path) and config_yaml(yaml.safe_load(text)) == text


def is_exported_model(path: Path) -> bool:
    model = import_extra("onnx", "onnx").load_from_string(path.read_bytes())
    return any(entry.key == "hiernn" for entry in model.metadata_props)


def is_predictions(path: Path) -> bool:
    """They have an id, any other keys, and then only results. A column added by hand is not one."""
    record = _first_record(path)
    names = list(record)
    first = next(
        index for index, name in enumerate(names) if re.match("(.+/)?prediction|embedding", name)
    )
    results = [name for name in names[first:] if not _EMBEDDING_COLUMN.fullmatch(name)]
    # hiernn writes a label only together with probabilities.
    is_bare_label = results == ["prediction"] and not _is_numeric(record["prediction"])
    return names[0] == "id" and all(map(_RESULT_COLUMN.fullmatch, results)) and not is_bare_label


def is_continuations(path: Path) -> bool:
    return list(_first_record(path))[:3] == ["id", "draw", "continuation"]


def _is_numeric(prediction: object) -> bool:
    if isinstance(prediction, dict):  # It is by target.
        return all(map(_is_numeric, prediction.values()))
    return re.fullmatch(r"[-+\d.e\[\], ]*|None", str(prediction)) is not None


def _first_record(path: Path) -> dict[str, object]:
    """A table with no rows gives its columns, with None for each value."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        if suffix == ".parquet":
            from pyarrow import parquet  # noqa: PLC0415

            table = parquet.ParquetFile(file)
            rows = (row for batch in table.iter_batches(1) for row in batch.to_pylist())
            return next(rows, dict.fromkeys(table.schema_arrow.names))
        if suffix == ".csv":
            lines = csv.DictReader(line.decode() for line in file)
            return next(lines, dict.fromkeys(lines.fieldnames or ()))
        return json.loads(file.readline())
