"""The `hiernn` command. Help and usage errors come before anything slow is imported."""

import atexit
import gc
import logging
import os
import signal
import sys
import traceback
from argparse import ArgumentError, ArgumentParser, Namespace, RawTextHelpFormatter
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from hiernn._lazy import import_quickly
from hiernn._terminal import printable
from hiernn.cli._printing import show, show_error
from hiernn.errors import HiernnError, Interrupted, suggest

__all__ = ["main"]

# Each command's summary and examples.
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
        "hiernn evaluate checkpoint=RUN_OR_FILE [data.test=PATH] [output=metrics.json] [report=page.html]",
    ),
    "predict": (
        "write a checkpoint's predictions to .jsonl, .csv, .parquet or a database's table",
        "hiernn predict checkpoint=RUN_OR_FILE input=new.jsonl output=predictions.csv\n"
        "    [top=100] [top_k=3] [threshold=0.8] [explain=3] [embeddings=samples|groups]\n"
        "    [groups=last] [exclude=seen] [candidates=FILE] [surprise=true] [attention=true]",
    ),
    "drift": (
        "compare new inputs and their predictions with training's; exit with 1 if any moved far",
        "hiernn drift checkpoint=RUN_OR_FILE input=new.jsonl [at=TIME]",
    ),
    "serve": (
        "answer requests for predictions over HTTP",
        "hiernn serve checkpoint=RUN_OR_FILE [port=8000] [host=127.0.0.1] [max_megabytes=16]",
    ),
    "generate": (
        "continue samples, or a prompt",
        "hiernn generate checkpoint=RUN_OR_FILE input=new.csv [output=drawn.jsonl] [draws=3] [groups=1]\n"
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
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except (HiernnError, OSError) as error:
        show_error(f"error: {error}")
        return 1
    except Interrupted as stop:
        if stop.advice:
            show_error(f"Stopped. {stop.advice}")
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        # Python would print the same traceback, but with any control codes in it left raw.
        show_error(traceback.format_exc().rstrip())
        return 1


def run_program(arguments: Sequence[str] | None = None) -> NoReturn:
    """`main`, in a process that ends with it."""

    def after_other_exit_handlers() -> None:
        logging.shutdown()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        # Taking torch apart is slow. Only a user's own code may rely on that to close its files.
        plugins = sys.modules.get("hiernn._plugins")
        if status is not None and not (plugins and plugins.IMPORTED):
            gc.collect()
            os._exit(status)
        if "triton" in sys.modules:  # It would list its uncollected objects.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    status = None
    atexit.register(after_other_exit_handlers)
    sys.exit(status := main(arguments))


def _run(arguments: Sequence[str]) -> int:
    try:
        options = _parse_arguments(arguments or ["--help"])
    except SystemExit as stop:
        show("", end="")  # This reports help that could not be written.
        return int(stop.code or 0)
    commands = import_quickly("hiernn.cli._commands")
    commands.check_keys(options)
    if "torch" not in sys.modules:  # The process is the command's own.
        # No collection then searches what the imports make.
        gc.disable()
        commands.prepare_ahead(options)
        _import_workflow(options.command)
        gc.freeze()
        gc.enable()
    return getattr(commands, options.command)(options) or 0


def _import_workflow(command: str) -> None:
    """Lightning reads RANK as it is imported, and fails if a job's script has put text there."""
    rank = os.environ.pop("RANK", None)
    try:
        getattr(import_quickly("hiernn.workflows"), command)
    finally:
        if rank is not None:
            os.environ["RANK"] = rank


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parse_arguments(arguments: Sequence[str]) -> Namespace:
    """Options and KEY=VALUE arguments may come in any order."""
    parser = _build_parser()
    try:
        # Subparsers do not support `parse_intermixed_args`, so later overrides are left over.
        options, left_over = parser.parse_known_args(arguments)
    except ArgumentError as error:
        if arguments[0] in _COMMANDS:
            parser.error(str(error))
        hint = suggest(arguments[0], _COMMANDS)
        raise HiernnError(f"There is no command '{arguments[0]}'. {hint}") from None
    if unknown := [word for word in left_over if word.startswith("-") and word != "--"]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if options.command == "train":
        _settle_train_options(options)
    options.overrides += [word for word in left_over if word != "--"]
    return options


def _settle_train_options(options: Namespace) -> None:
    if options.info and ("=" in options.info or options.info.startswith("~")):
        # --info was given no topic, and took the override after it for one.
        options.overrides.append(options.info)
        options.info = "all"
    if options.info not in (None, *_INFO_TOPICS):
        hint = suggest(options.info, _INFO_TOPICS)
        raise HiernnError(f"--info has no topic '{options.info}'. {hint}")
    if (options.resolve or options.package) and not options.cfg:
        raise HiernnError("--resolve and --package apply only to --cfg.")


def _build_parser() -> ArgumentParser:
    parser = _Parser("hiernn", epilog="For examples: hiernn COMMAND --help", exit_on_error=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, examples) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=RawTextHelpFormatter,
        )
        if name == "report":
            command.add_argument("overrides", nargs="*", metavar="FOLDER")
        else:
            command.add_argument(
                "overrides", nargs="*", metavar="KEY=VALUE", help="a list is written a,b"
            )
        if name in ("train", "inspect"):
            _add_config_options(command)
        if name == "train":
            _add_train_options(command)
    return parser


def _add_config_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add("-cd", "--config-dir", metavar="FOLDER", help="your own config groups, such as experiment/")
    add("-cp", "--config-path", metavar="FOLDER", help="the folder of your own main config")
    add("-cn", "--config-name", metavar="NAME", default="train", help="the main config's name")


def _add_train_options(command: ArgumentParser) -> None:
    add = command.add_argument
    add_mode = command.add_mutually_exclusive_group().add_argument
    add_mode("-r", "--run", action="store_true", help="one run, whatever hydra.mode says")
    add_mode("-m", "--multirun", action="store_true", help="sweep over a,b; a list is then [a,b]")
    add("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config, and stop")
    add("--resolve", action="store_true", help="with --cfg, resolve Hydra's own keys too")
    add("-p", "--package", metavar="KEY", help="with --cfg, print only this part")
    topics = ", ".join(_INFO_TOPICS)
    add("-i", "--info", nargs="?", const="all", metavar="TOPIC", help=f"print Hydra's {topics}")
