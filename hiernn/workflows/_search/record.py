"""search.json: what a search is about, and the settings of each trial that it has begun."""

import json
from pathlib import Path
from typing import Any, Self

from hiernn._files import write_text
from hiernn._validation import Settings, flattened, validated
from hiernn.errors import HiernnError
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_recognised
from hiernn.workflows._runs.folder import has_results
from hiernn.workflows._runs.leaderboard import job_records
from hiernn.workflows._search.space import Point

SEARCH = "search.json"


class Record(Settings):
    """`config` is the one that each trial changes, and `fingerprints` are those of its data."""

    space: list[str]
    trials: list[Point]
    fingerprints: dict[str, str]
    config: dict[str, Any]

    def continued_in(self, folder: Path) -> Self:
        """With the trials that `folder` has. It is refused if those belong to other work."""
        path = folder / SEARCH
        check_replaceable(path, _is_record, key="hydra.sweep.dir")
        if not is_recognised(path, _is_record):
            if job_records(folder) or any(map(has_results, (folder, *folder.glob("[0-9]*")))):
                raise HiernnError(
                    f"{folder} holds a run or a sweep, not a search. Use a new folder."
                )
            return self
        before = self.model_validate_json(path.read_bytes())
        if difference := self._difference_from(before):
            raise HiernnError(
                f"{folder} holds another search, whose {difference}. Use a new folder."
            )
        return self.model_copy(update={"trials": before.trials})

    def _difference_from(self, before: Self) -> str | None:
        theirs = dict(flattened(validated(TrainConfig, before.config).stored()))
        for key, value in flattened(self.config):
            if key not in MACHINE_KEYS and value != theirs[key]:
                return f"{key} is {theirs[key]}"
        if sorted(self.space) != sorted(before.space):
            return f"search.space is {','.join(before.space)}"
        for split, fingerprint in before.fingerprints.items():
            if self.fingerprints.get(split) != fingerprint:
                return f"{split} data was different"
        return None

    def save(self, folder: Path) -> None:
        write_text(folder / SEARCH, json.dumps(self.model_dump(), indent=2) + "\n")


def _is_record(path: Path) -> bool:
    return bool(Record.model_validate_json(path.read_bytes()))
