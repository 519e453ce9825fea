"""This process's place on a cluster: its rank, and going on after SLURM's time limit."""

import hashlib
import json
import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from hiernn._files import write_text
from hiernn._signals import TIME_LIMIT_NOTICE, interrupting_on_notice
from hiernn.errors import Interrupted

_log = logging.getLogger(__name__)

_FOLDER_NOTES = Path("outputs", ".slurm")


def is_launched_by_slurm() -> bool:
    """Whether `srun` started this process as one of several tasks. A batch script is not one."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "LOCAL_RANK" not in os.environ


def launched_ranks() -> int:
    """How many ranks a launcher started, on all machines. It is 1 if there was no launcher."""
    if is_launched_by_slurm():
        return int(os.environ["SLURM_STEP_NUM_TASKS"])
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def global_rank() -> int:
    if launched_ranks() == 1:
        return 0
    return int(os.environ.get("SLURM_PROCID" if is_launched_by_slurm() else "RANK", 0))


def cluster_environment() -> ClusterEnvironment:
    """Left to choose, Lightning would take the ranks of any process in a SLURM job from SLURM."""
    if is_launched_by_slurm():
        return SLURMEnvironment(auto_requeue=False)
    if launched_ranks() > 1 and "RANK" in os.environ:
        return TorchElasticEnvironment()
    return LightningEnvironment()


def is_requeued() -> bool:
    """Whether SLURM is running this job's script again."""
    return "SLURM_JOB_ID" in os.environ and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def lasting_folder(folder: str, identity: object) -> str:
    """The folder that this work had when the SLURM job first ran. Outside SLURM it is `folder`.

    A folder that is named after the time would get a new name when the job is requeued, so its
    first name is noted. `identity` is plain data that tells one job's commands apart.
    """
    if "SLURM_JOB_ID" not in os.environ:
        return folder
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    note = _FOLDER_NOTES / f"{os.environ['SLURM_JOB_ID']}-{digest}"
    if is_requeued() and note.is_file():
        return note.read_text("utf-8")
    if global_rank() == 0:
        write_text(note, folder)
    return folder


@contextmanager
def requeuing_on_notice() -> Iterator[None]:
    """The scheduler's notice stops the work inside. In a SLURM job, the job is then requeued."""
    try:
        with interrupting_on_notice():
            yield
    except Interrupted as stop:
        is_notice = stop.signal_number == TIME_LIMIT_NOTICE
        if is_notice and "SLURM_JOB_ID" in os.environ and global_rank() == 0 and _requeue():
            advice = "The job is queued again, and will go on from here."
            raise Interrupted(stop.signal_number, stop.run_folder, advice) from None
        raise


def _requeue() -> bool:
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        # The plain id of an array's last task stands for the whole array.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", "").strip() or error
        _log.warning("Job %s could not be queued again: %s", job, reason)
        return False
    return True
