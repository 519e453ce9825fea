"""The `hiernn` command. Help and usage errors come before anything slow is imported."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from shlex import quote

from hiernn.errors import HiernnError, Interrupted, suggest

__all__ = ["main"]

_COMMANDS = {
    "train": (
        "train a model, or sweep over several",
        """\
hiernn train                                       the built-in demo
hiernn train data.train=train.jsonl data.inputs=sentences data.target=label
hiernn train -m model.inner.cell=lstm,gru seed=0,1,2
hiernn train resume=RUN
hiernn train --cfg job                             every key and its value""",
    ),
    "evaluate": (
        "score a checkpoint on test data",
        "hiernn evaluate checkpoint=RUN_OR_FILE [data.test=PATH] [output=metrics.json]",
    ),
    "predict": (
        "write a checkpoint's predictions to .jsonl, .csv or .parquet",
        "hiernn predict checkpoint=RUN_OR_FILE input=new.jsonl output=predictions.csv\n"
        "    [top_k=3] [threshold=0.8] [embeddings=samples|groups]",
    ),
    "generate": (
        "continue a prompt with a next-token model",
        "hiernn generate checkpoint=RUN_OR_FILE prompt=TEXT length=200 [temperature=0.8] [top_k=20] [seed=0]",
    ),
    "export": (
        "write a checkpoint as an ONNX model",
        "hiernn export checkpoint=RUN_OR_FILE output=model.onnx",
    ),
    "report": (
        "write report.html for a run, or one that compares a sweep's jobs",
        "hiernn report RUN_OR_SWEEP",
    ),
    "inspect": (
        "show how data is understood, without training",
        "hiernn inspect data.train=train.jsonl data.inputs=sentences data.target=label",
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        commands = "".join(f"\n  {name:<10}{summary}" for name, (summary, _) in _COMMANDS.items())
        print(
            f"usage: hiernn COMMAND [KEY=VALUE ...]\n{commands}\n\nFor examples: hiernn COMMAND --help"
        )
        return 0
    try:
        if name not in _COMMANDS:
            raise HiernnError(f"There is no command '{name}'. {suggest(name, _COMMANDS)}")
        options = _parser(name).parse_intermixed_args(rest)
        status: int = getattr(import_module("hiernn.cli._commands"), name)(options)
        return status
    except HiernnError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        if {"-m", "--multirun"} & set(rest):
            print(
                f"Stopped in {stop.run_folder}. To go on, run the sweep again with its hydra.sweep.dir.",
                file=sys.stderr,
            )
        elif stop.run_folder:
            print(
                f"Stopped. To go on: hiernn train {quote(f'resume={stop.run_folder}')}",
                file=sys.stderr,
            )
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser(name: str) -> argparse.ArgumentParser:
    summary, examples = _COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"hiernn {name}",
        description=summary,
        epilog=examples,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    metavar, hint = ("FOLDER", None) if name == "report" else ("KEY=VALUE", "a list is written a,b")
    parser.add_argument("overrides", nargs="*", metavar=metavar, help=hint)
    if name in ("train", "inspect"):
        parser.add_argument(
            "-cd",
            "--config-dir",
            metavar="FOLDER",
            help="your own config groups, such as experiment/",
        )
    if name == "train":
        parser.add_argument(
            "-m",
            "--multirun",
            action="store_true",
            help="sweep: run each of a,b, and write a list [a,b]",
        )
        parser.add_argument("-c", "--cfg", choices=["job"], help="print the config, and stop")
    return parser
