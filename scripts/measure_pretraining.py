"""What pretraining and `init` gain: the figures of docs/pretraining.md.

python scripts/measure_pretraining.py ROOT WORK physionet|imdb|swda [KEY=VALUE ...]
python scripts/measure_pretraining.py ROOT WORK whole_swda
python scripts/measure_pretraining.py ROOT WORK a_month_later

ROOT is laid out by fetch_data.py. The runs go in WORK, and those that are there already are reused.
Any keys apply to the runs that start from another. With --develop, the draws are scored on each
other's samples and not on the test data, which is how settings should be chosen.
"""

import argparse
import csv
import hashlib
import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

import hiernn

_DRAWS = 5
_QUIET = ["report=false", "importance=false", "trainer.logger=false"]
_QUIET += ["trainer.enable_progress_bar=false"]


@dataclass(frozen=True)
class Labelled:
    """A data set with a file for each sample. Of the test files, at most `tested` are scored."""

    train: str
    test: str
    labels: int
    tested: int
    metric: str
    reading: str
    target: str


_DATA = {
    "physionet": Labelled(
        "physionet2012/set-a/*.txt",
        "physionet2012/set-b/*.txt",
        labels=200,
        tested=4_000,
        metric="auroc",
        reading="data.levels=file,Time:1h data.inputs=Parameter,Value,Time "
        "data.name_value=Parameter,Value data.missing=-1",
        target="data.labels=physionet2012/Outcomes-*.txt data.labels_key=RecordID "
        "data.target=In-hospital_death",
    ),
    "imdb": Labelled(
        "aclImdb/train/[np][eo][gs]/*.txt",
        "aclImdb/test/*/*.txt",
        labels=500,
        tested=4_000,
        metric="accuracy",
        reading="data.inputs=text data.tokenize=sentences,words",
        target="data.target=folder",
    ),
    "swda": Labelled(
        "swda/train/*",
        "swda/test/*",
        labels=20,
        tested=19,
        metric="accuracy",
        reading="data.columns=speaker,text,act data.inputs=speaker,text",
        target="data.target=act",
    ),
}


@dataclass(frozen=True)
class Bench:
    root: Path
    work: Path

    def train(self, name: str, keys: Sequence[str]) -> dict[str, float]:
        """A run's metrics, and as `cpu` the seconds that it took."""
        record = self.work / f"{name}.json"
        if not record.exists():
            folder, start = f"hydra.run.dir={self.work / name}", time.process_time()
            run = hiernn.train([*_QUIET, f"data.root={self.root}", folder, *keys])
            record.write_text(json.dumps(run.metrics | {"cpu": time.process_time() - start}))
        return dict(json.loads(record.read_text()))

    def linked(self, name: str, files: Sequence[Path]) -> Path:
        """A folder of links to `files`. Each keeps its own folder's name, which may be its label."""
        for file in files:
            link = self.work / "data" / name / file.parent.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(file)
        return self.work / "data" / name

    def shuffled(self, pattern: str) -> list[Path]:
        files = sorted(self.root.glob(pattern))
        return random.Random(0).sample(files, len(files))


def few_labels(bench: Bench, name: str, keys: Sequence[str], *, develops: bool) -> None:
    """The draws are disjoint, and pretraining has the training samples that are in none of them."""
    data = _DATA[name]
    files, drawn = bench.shuffled(data.train), _DRAWS * data.labels
    rest = [f"data.train={bench.linked('rest', files[drawn:])}", *data.reading.split()]
    pretrained = bench.train("pretrained", ["task=pretrain", *rest])
    print(f"pretraining on {len(files) - drawn:,} samples: {pretrained['cpu']:.0f} CPU seconds")

    scores: dict[str, list[float]] = {"rival": [], "scratch": [], "pretrained": []}
    for draw in range(_DRAWS):
        start, tag = draw * data.labels, f"{'develop' if develops else 'test'}{draw}"
        own = files[start : start + data.labels]
        if develops:
            test = bench.linked(tag, [file for file in files[:drawn] if file not in own])
        else:
            test = bench.linked("test", bench.shuffled(data.test)[: data.tested])
        common = [f"data.train={bench.linked(f'draw{draw}', own)}", f"data.test={test}"]
        common += [*data.reading.split(), *data.target.split(), f"seed={draw}"]
        scratch = bench.train(f"scratch-{tag}", common)
        tuning = [*common, f"init={bench.work / 'pretrained'}", "baseline=false", *keys]
        tuned = bench.train(f"tuned-{_digest(keys)}-{tag}", tuning)
        scores["rival"].append(scratch[f"baseline/test/{data.metric}"])
        scores["scratch"].append(scratch[f"test/{data.metric}"])
        scores["pretrained"].append(tuned[f"test/{data.metric}"])
    pairs = zip(scores["pretrained"], scores["scratch"], strict=True)
    for title, values in (scores | {"gain": [after - before for after, before in pairs]}).items():
        print(f"{title}: {data.metric} {mean(values):.3f} ± {stdev(values):.3f}")


def whole_swda(bench: Bench, keys: Sequence[str]) -> None:
    """The recipe, alone and after pretraining on its own training data, and those two as an ensemble."""
    recipe = ["experiment=swda", "baseline=false"]
    unlabelled = ["task.name=pretrain", "task.monitor=loss", "trainer.max_epochs=3"]
    bench.train("swda-pretrained", [*recipe, *unlabelled])
    for name, more in {
        "swda": [],
        "swda-tuned": [f"init={bench.work / 'swda-pretrained'}"],
    }.items():
        metrics = bench.train(name, [*recipe, *more, *keys])
        print(f"{name}: val {metrics['val/accuracy']:.4f}, test {metrics['test/accuracy']:.4f}")
    both = hiernn.evaluate(checkpoint=[bench.work / "swda", bench.work / "swda-tuned"])
    print(f"their ensemble: test {both['test/accuracy']:.4f}")


def a_month_later(bench: Bench, keys: Sequence[str]) -> None:
    """September's run is retrained in October, and tested in November, beside a new run."""
    recipe = ["experiment=online_retail", "baseline=false", "future.test=2011-11-04"]
    results: dict[str, list[dict[str, float]]] = {"scratch": [], "init": []}
    for seed in range(_DRAWS):
        bench.train(f"september{seed}", [*recipe, f"seed={seed}", "future.val=2011-09-09"])
        init = [f"init={bench.work / f'september{seed}'}", *keys]
        for start, more in {"scratch": [], "init": init}.items():
            name = f"october{seed}-{start}-{_digest(keys if more else [])}"
            metrics = bench.train(name, [*recipe, f"seed={seed}", "future.val=2011-10-07", *more])
            results[start].append(
                metrics | {"seconds to best": _seconds_to_best(bench.work / name)}
            )
    for start, runs in results.items():
        for key in ("val/auroc", "test/auroc", "seconds to best", "cpu"):
            values = [run[key] for run in runs]
            print(f"{start}: {key} {mean(values):.4f} ± {stdev(values):.4f}")


def _seconds_to_best(run: Path) -> float:
    """Of training, up to the epoch whose weights were kept."""
    with (run / "curves.csv").open() as file:
        epochs = list(csv.DictReader(file))
    best = min(epochs, key=lambda epoch: float(epoch["val/loss"] or "inf"))
    return sum(float(epoch["seconds"]) for epoch in epochs[: epochs.index(best) + 1])


def _digest(keys: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(keys).encode()).hexdigest()[:6]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("study", choices=[*_DATA, "whole_swda", "a_month_later"])
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_intermixed_args()
    bench = Bench(options.root.absolute(), options.work.absolute() / options.study)
    bench.work.mkdir(parents=True, exist_ok=True)
    if options.study in _DATA:
        few_labels(bench, options.study, options.keys, develops=options.develop)
    else:
        {"whole_swda": whole_swda, "a_month_later": a_month_later}[options.study](
            bench, options.keys
        )


if __name__ == "__main__":
    main()
