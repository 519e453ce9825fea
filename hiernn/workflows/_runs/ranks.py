"""Running a job on several ranks of one machine.

Lightning's launcher, like multiprocessing's, runs the user's whole program again in each rank. Here
torch's launcher starts fresh interpreters, and each is handed only the job. So all ranks have the
same config, and a script needs no `__main__` guard.
"""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn, TypeVar

import torch
from hydra.core.utils import env_override
from torch.distributed.elastic import multiprocessing as launcher
from torch.distributed.elastic.multiprocessing.errors import ProcessFailure

from hiernn._files import replacing
from hiernn._lightning import acting_as_rank
from hiernn._signals import handling, interrupting_on_notice, stop_signals
from hiernn.errors import HiernnError, Interrupted
from hiernn.training import TrainerSettings
from hiernn.workflows._console import console
from hiernn.workflows._runs.cluster import global_rank, is_launched_by_slurm, launched_ranks
from hiernn.workflows._runs.trainer import accelerator_of

_Result = TypeVar("_Result")

_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}


def on_ranks(job: Callable[[], _Result], settings: TrainerSettings) -> _Result:
    """The result of `job`: from this process, or from the first of as many as `settings` asks for."""
    ranks, launched = _local_ranks(settings), launched_ranks()
    if is_launched_by_slurm() and "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise HiernnError("Lightning needs srun to be given --ntasks-per-node, not --ntasks.")
    if launched > 1 and launched != ranks * settings.num_nodes:
        raise HiernnError(
            f"{launched} ranks were launched, but trainer.devices times trainer.num_nodes "
            f"is {ranks * settings.num_nodes}."
        )
    if launched == 1 and settings.num_nodes > 1:
        raise HiernnError("For trainer.num_nodes above 1, start the ranks with torchrun or srun.")
    with console(is_silent=global_rank() > 0):
        if launched == 1 and ranks > 1:
            return _launch(job, ranks, "gloo" if accelerator_of(settings) == "cpu" else "nccl")
        with acting_as_rank(global_rank()):
            return job()


def _local_ranks(settings: TrainerSettings) -> int:
    if settings.accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise HiernnError(f"trainer.accelerator is {settings.accelerator}, but torch finds no GPU.")
    uses_cpu = accelerator_of(settings) == "cpu"
    if uses_cpu and (isinstance(settings.devices, list) or settings.devices == -1):
        raise HiernnError("On the CPU, trainer.devices must be a number of processes, such as 2.")
    if isinstance(settings.devices, list):
        return len(settings.devices)
    if settings.devices in ("auto", -1):
        return 1 if uses_cpu else torch.cuda.device_count()
    return int(settings.devices)


def _launch(job: Callable[[], _Result], ranks: int, backend: str) -> _Result:
    received: list[int] = []
    pids: list[int] = []

    def forward(number: int, frame: FrameType | None) -> None:
        received.append(number)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    program = f"from hiernn._lazy import import_quickly; import_quickly({__name__!r})._run_rank()"
    with tempfile.TemporaryDirectory() as folder, handling(stop_signals(), forward):
        Path(folder, "job").write_bytes(pickle.dumps(job))
        # The launcher's own signal handlers would give the ranks only 30 seconds to save.
        with env_override({"TORCHELASTIC_SIGNALS_TO_HANDLE": ""}):
            processes = launcher.start_processes(
                name="hiernn",
                entrypoint=sys.executable,
                args=dict.fromkeys(range(ranks), ("-c", program, folder, backend, os.getpid())),
                envs={rank: _environment(rank, ranks) for rank in range(ranks)},
                logs_specs=launcher.DefaultLogsSpecs(folder),
            )
        pids += processes.pids().values()
        try:
            result = processes.wait(period=0.05)
        finally:
            processes.close()
        paths = sorted(Path(folder).glob("outcome-*"))
        outcomes = [pickle.loads(path.read_bytes()) for path in paths]
    for outcome in outcomes:
        if isinstance(outcome, HiernnError | OSError | KeyboardInterrupt):
            raise outcome
    if result and result.failures:
        if received:  # The signal came before the ranks had set their handlers.
            raise Interrupted(received[0])
        _raise_failure(list(result.failures.values()), outcomes)
    return outcomes[0]


def _environment(rank: int, ranks: int) -> dict[str, str]:
    variables = {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "GROUP_RANK": "0",
        "WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // ranks)),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    if loopback := _LOOPBACK_INTERFACES.get(sys.platform):
        variables |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    return variables


def _raise_failure(failures: Sequence[ProcessFailure], outcomes: Sequence[object]) -> NoReturn:
    """Report the cause. Once one rank has ended, the others fail too or the launcher ends them."""
    tracebacks = [outcome for outcome in outcomes if isinstance(outcome, str)]
    began = min(failure.timestamp for failure in failures)
    early = [failure for failure in failures if failure.timestamp <= began + 1]
    killed = [failure for failure in early if failure.exitcode not in (1, -signal.SIGTERM)]
    if tracebacks and not killed:
        raise RuntimeError("A rank failed.\n" + "\n".join(tracebacks))
    first = (killed or early)[0]
    if first.exitcode > 0:
        raise HiernnError(f"Rank {first.local_rank} ended early, with status {first.exitcode}.")
    raise HiernnError(
        f"Rank {first.local_rank} was killed by {first.signal_name()}, perhaps for lack of "
        "memory. Any checkpoints are intact."
    )


def _run_rank() -> None:
    """A rank's main program. Its outcome is a result, a user's error or a traceback."""
    folder, backend, launcher_pid = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    threading.Thread(target=_end_with_launcher, args=(launcher_pid,), daemon=True).start()
    rank, status = global_rank(), 0
    try:
        with interrupting_on_notice(), console(is_silent=rank > 0):
            # The ranks meet through a file. Lightning's way would listen on every interface.
            meeting = torch.distributed.FileStore(str(folder / "meeting"), launched_ranks())
            torch.distributed.init_process_group(
                backend, store=meeting, rank=rank, world_size=launched_ranks()
            )
            outcome = pickle.loads((folder / "job").read_bytes())()
    except KeyboardInterrupt as stop:
        # The status stays 0, so that the launcher lets the other ranks finish stopping.
        outcome = stop
    except (HiernnError, OSError) as error:
        outcome, status = error, 1
    except Exception:
        outcome, status = traceback.format_exc(), 1
    with replacing(folder / f"outcome-{rank:04}") as file:
        pickle.dump(outcome, file)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    # A normal exit tears down the process group, which could wait for a rank that has gone.
    os._exit(status)


def _end_with_launcher(launcher_pid: int) -> None:
    """A launcher that is killed cannot end its ranks, so each rank watches for a new parent."""
    while sys.platform == "win32" or os.getppid() == launcher_pid:
        time.sleep(0.2)
    os._exit(1)
