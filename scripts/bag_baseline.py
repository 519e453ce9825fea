"""The simple rival of a run, on its own: the same data and splits, with no network to train.

python scripts/bag_baseline.py experiment=NAME data.root=ROOT

docs/judging.md says which rival suits which data. A tenth of the training data validates, if the
recipe has no validation data. Text is split into words, even if the recipe has a pretrained tokenizer.
"""

import sys

from hiernn.data import as_batch
from hiernn.evaluation import rival_answers, strongest_rival
from hiernn.tasks import Predictions, tasks_for
from hiernn.training import is_causal
from hiernn.workflows._config.compose import config_from
from hiernn.workflows._runs.data import prepared_data

_WORDS = ["model.pretrained=null", "model.pretrained_size=null", "model.freeze_pretrained=false"]


def main() -> None:
    config = config_from([*sys.argv[1:], *_WORDS]).config
    if not config.data.val_fraction:
        config = config_from([*sys.argv[1:], *_WORDS, "data.val_fraction=0.1"]).config
    data = prepared_data(config)
    (task,) = tasks_for(data.schema, config.task).values()
    tables = {}
    for split in (split for split in data.datasets if split != "train"):
        part = data.datasets[split].sample(task.most_kept, depth=task.target.model_depth)
        labelled = ((batch, task.labelled_rows(batch)) for batch in map(as_batch, part.batches()))
        if parts := [task.unanswered(batch, rows) for batch, rows in labelled if len(rows)]:
            tables[split] = Predictions.joined(parts)
    fitted = rival_answers(data, task, sees_later=not is_causal(config.model, data.schema))
    rivals, note = strongest_rival(task, tables, fitted)
    choices = [*{config.task.monitor.removeprefix("val/")} - {"loss"}]
    choices += ["accuracy"] * (task.target.kind == "class") + [*task.headlines]
    figures = []
    for split, table in rivals.items():
        found = task.metrics(table, names=choices)
        metric = next(choice for choice in choices if choice in found)
        figures.append(f"{split}/{metric} {found[metric][0]:.4f}")
    if figures:
        print(f"{note.name}: {', '.join(figures)}")
    if note.remark:
        print(note.remark)


if __name__ == "__main__":
    main()
