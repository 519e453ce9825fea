"""The simple rival of a run, on its own: the same data and splits, with no network to train.

python scripts/bag_baseline.py experiment=NAME data.root=ROOT

docs/judging.md says which rival suits which data. A tenth of the training data validates, if the
recipe has no validation data. Text is split into words, even if the recipe has a pretrained tokenizer.
"""

import sys
from dataclasses import replace

from hiernn.evaluation._bootstrap import estimates
from hiernn.judging import kind_for, unanswered, with_rival
from hiernn.training import is_causal, task_for
from hiernn.workflows._config.compose import config_from
from hiernn.workflows._runs.data import prepared_data

_WORDS = ["model.pretrained=null", "model.pretrained_size=null", "model.freeze_pretrained=false"]


def main() -> None:
    config = config_from([*sys.argv[1:], *_WORDS]).config
    if not config.data.val_fraction:
        config = config_from([*sys.argv[1:], *_WORDS, "data.val_fraction=0.1"]).config
    corpus = prepared_data(config)._corpus
    kind = kind_for(corpus.schema, task_for(corpus.schema, config.task))
    sees_later = not is_causal(config.model, corpus.schema)
    splits, note = with_rival(unanswered(corpus, kind), corpus, kind, sees_later=sees_later)
    figures = []
    for name, scored in splits.items():
        if scored.rival:
            found = estimates(replace(scored, model=scored.rival, rival=None)).model
            choices = [*{config.task.monitor.removeprefix("val/")} - {"loss"}]
            choices += ["accuracy"] * (scored.kind == "class") + kind.headlines
            metric = next(choice for choice in choices if choice in found)
            figures.append(f"{name}/{metric} {found[metric].value:.4f}")
    if figures:
        print(f"{note.name}: {', '.join(figures)}")
    if note.remark:
        print(note.remark)


if __name__ == "__main__":
    main()
