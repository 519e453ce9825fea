"""Each command: call its workflow, and print what came of it. One that can fail returns a status."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from hiernn import workflows
from hiernn._terminal import printable
from hiernn.cli._printing import show, show_error

if TYPE_CHECKING:
    from hiernn.workflows import ConfigFiles, Leaderboard, Run

_OF_RESUMING = ("resume", "trust_code")


def check_keys(options: Namespace) -> None:
    """Refuse a key of the config that does not exist, which takes no torch."""
    if options.command in ("train", "inspect"):
        arguments = [
            one
            for one in options.overrides
            if one.partition("=")[0].lstrip("+") not in _OF_RESUMING
        ]
        _config_files(options).check_keys(arguments)


def prepare_ahead(options: Namespace) -> None:
    if options.command == "train" and not (options.cfg or options.info or options.multirun):
        workflows.prepare_ahead(options.overrides, _config_files(options))


def train(options: Namespace) -> int:
    overrides, files = options.overrides, _config_files(options)
    if options.run:
        overrides = [*overrides, "hydra.mode=RUN"]
    if options.cfg:
        text = workflows.config_text(
            overrides, files, options.cfg, options.package, options.resolve
        )
        show(text, end="")
    elif options.info:
        show(workflows.hydra_info(overrides, files, options.info), end="")
    elif options.multirun or workflows.declares_sweep(overrides, files):
        return _end_sweep(workflows.sweep(overrides, **files._asdict()))
    else:
        result = workflows.train_or_search(workflows.Command(overrides, files))
        if isinstance(result, workflows.Leaderboard):
            return _end_sweep(result)
        if workflows.global_rank() == 0:
            _show_run(result)
    return 0


def evaluate(options: Namespace) -> None:
    metrics = workflows.evaluate(options.overrides)
    if workflows.global_rank() == 0:
        _show_metrics(metrics)


def predict(options: Namespace) -> None:
    show(f"The predictions are in {workflows.predict(options.overrides)}.")


def drift(options: Namespace) -> int:
    moves = workflows.drift(options.overrides)
    for move in moves:
        if move.moved != "no":
            show(f"{move.moved:<6}{move.text}")
    far = sum(move.moved == "far" for move in moves)
    show(f"Of {len(moves):,} statistics, {far or 'none'} moved far.")
    return int(far > 0)


def serve(options: Namespace) -> None:
    workflows.serve(options.overrides)


def export(options: Namespace) -> None:
    show(f"The model is in {workflows.export(options.overrides)}.")


def report(options: Namespace) -> None:
    show(f"The report is in {workflows.report(options.overrides)}.")


def generate(options: Namespace) -> None:
    for piece in workflows.generate(options.overrides):
        show(piece, end="")
    show("")


def inspect(options: Namespace) -> None:
    show(workflows.inspect(options.overrides, **_config_files(options)._asdict()))


def _config_files(options: Namespace) -> "ConfigFiles":
    return workflows.ConfigFiles(options.config_dir, options.config_path, options.config_name)


def _program() -> str:
    """`hiernn`, in a form that works whether or not its environment is activated."""
    found = shutil.which("hiernn")
    if found and Path(found).parent == Path(sys.executable).parent:
        return "hiernn"
    python = Path(sys.executable)
    if python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    return f"{quote(str(python))} -m hiernn"


def _show_run(run: "Run") -> None:
    _show_metrics(run.metrics)
    if run.verdict:
        show(f"\n{run.verdict}")
    more = "" if "test/count" in run.metrics else " data.test=PATH"
    show(f"\nThe run is in {run.path}. To score its best checkpoint:")
    show(f"  {_program()} evaluate {quote(f'checkpoint={run.path}')}{more}")


def _show_metrics(metrics: Mapping[str, float]) -> None:
    show("")
    parts: dict[str, dict[str, str]] = {}
    for key, value in metrics.items():
        if not key.startswith(("baseline/", "difference/")) and not key.endswith(("_low", "_high")):
            part, _, name = key.rpartition("/")
            figure = f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
            parts.setdefault(part, {})[name] = figure
    # A cutoff has only metrics that its whole has too. One of several targets has others.
    by_cutoff = {
        part: row
        for part, row in parts.items()
        if row.keys() <= parts.get(part.rpartition("/")[0], {}).keys()
    }
    for part in (part for part in parts if part not in by_cutoff):
        for name, figure in parts[part].items():
            key = f"{part}/{name}"
            show(f"{key:<26}{figure:>10}{_beside(key, metrics)}")
    if by_cutoff:
        names = list(dict.fromkeys(name for row in by_cutoff.values() for name in row))
        table = Table("by cutoff", *names, box=None, pad_edge=False)
        for part, row in by_cutoff.items():
            table.add_row(part, *(row.get(name, "") for name in names))
        show(f"\n{_rendered(table)}")


def _beside(key: str, metrics: Mapping[str, float]) -> str:
    """A metric's interval and the simple rival's figure, where there are any."""
    low, high, rival = map(metrics.get, (f"{key}_low", f"{key}_high", f"baseline/{key}"))
    interval = "" if low is None else f"  ({low:.4f} to {high:.4f})"
    return interval if rival is None else f"{interval:<24}  rival {rival:.4f}"


def _end_sweep(board: "Leaderboard") -> int:
    """A search expects some settings to fail, so it has succeeded if any trial has."""
    if board.rows:
        show(f"\n{_leaderboard_table(board)}")
        show(f"Every metric is in {board.path}. To score the best checkpoint:")
        best = board.rows[0]["checkpoint"]
        show(f"  {_program()} evaluate {quote(f'checkpoint={best}')}")
    for folder, error in board.failures.items():
        show_error(f"error: {folder} failed: {error.strip().splitlines()[-1]}")
    is_search = any("pruned" in row for row in board.rows)
    return int(bool(board.failures) and not is_search)


def _leaderboard_table(board: "Leaderboard") -> str:
    keys = list(board.rows[0])
    settings = [*keys[: keys.index("runs")], "pruned" if "pruned" in keys else "runs"]
    monitor = next((key for key in keys if key.startswith("val/")), "")
    tested = monitor.replace("val/", "test/", 1)
    wanted = [monitor, f"baseline/{monitor}", tested, "val/accuracy", "test/accuracy"]
    metrics = [key for key in dict.fromkeys(wanted) if key in keys]
    table = Table(*settings, *metrics, box=None, pad_edge=False)
    for row in board.rows:
        # Control codes are spelled out first, so that the columns are measured as they will print.
        values = (printable(str(row[key])) for key in settings)
        figures = (_with_spread(row.get(key), row.get(f"{key}_std")) for key in metrics)
        table.add_row(*values, *figures)
    return _rendered(table)


def _rendered(table: Table) -> str:
    console = Console(markup=False, emoji=False, color_system=None, width=1000)
    return "".join(segment.text for segment in console.render(table))


def _with_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.4f}" if spread is None else f"{mean:.4f} +- {spread:.4f}"
