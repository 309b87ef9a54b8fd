"""Run many fits through joblib, in chains that are the same for any number of workers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from structgraph._util.driver import progress_bar
from structgraph._util.threads import single_threaded

Task = TypeVar("Task")
Output = TypeVar("Output")

CHAIN = 10  # fits that warm-start each other; a fixed length keeps results free of n_jobs


def _run_chain(
    work: Callable[[Task, Output | None], Output], tasks: Sequence[Task]
) -> list[Output]:
    outputs: list[Output] = []
    with single_threaded():
        for task in tasks:
            outputs.append(work(task, outputs[-1] if outputs else None))
    return outputs


def run_chains(
    work: Callable[[Task, Output | None], Output],
    tasks: Sequence[Task],
    length: int,
    n_jobs: int | None,
    progress: bool | str,
) -> list[Output]:
    """Call ``work(task, previous output or None)`` on each task, on one BLAS thread per worker."""
    chains = [tasks[first : first + length] for first in range(0, len(tasks), length)]
    outputs: list[Output] = []
    bar = progress_bar(progress, total=len(tasks), desc="fits")
    try:
        # Only the bar needs the results as they come, which not every back end can give.
        streams = get_active_backend()[0].supports_return_generator
        workers = Parallel(n_jobs, return_as="generator" if streams else "list")
        for done in workers(delayed(_run_chain)(work, chain) for chain in chains):
            outputs += done
            bar.update(len(done))
    finally:
        bar.close()
    return outputs
