"""What a solve does to, and needs from, the process that runs it."""

import ast
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import structgraph as sg
from tests import oracle
from tests.api.test_inputs import BUILDERS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


def python(code, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=200, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def test_import_is_light_and_solving_is_silent():
    done = python("""
        import sys, structgraph as sg
        assert not {"cvxpy", "sklearn", "numba", "matplotlib", "pandas"} & set(sys.modules)
        problem = sg.Problem(sg.Laplacian(), sg.Gaussian([[1, 0], [0, 1]]))
        problem.solve("reference")
        assert "numba" not in sys.modules
        problem.solve()
        """)
    assert done.stdout == done.stderr == ""


def test_every_public_name_loads():
    assert all(getattr(sg, name) is not None for name in dir(sg))


def test_concurrent_solves_share_no_state():
    losses = [
        sg.Gaussian.from_samples(oracle.clustered_samples(30, seed=seed)) for seed in range(3)
    ]
    problems = [build(loss) for build in BUILDERS for loss in losses]
    alone = [problem.solve().matrix for problem in problems]
    threads = [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda problem: problem.solve().matrix, problems * 2))
    assert all(map(np.array_equal, alone * 2, together))
    assert threads == [pool["num_threads"] for pool in threadpool_info()]


def test_problems_and_results_are_frozen_and_pickle():
    problem = BUILDERS[1](sg.Gaussian.from_samples(oracle.clustered_samples(8)))
    fit = problem.solve()
    with pytest.raises(FrozenInstanceError):
        fit.objective = 0
    with pytest.raises(FrozenInstanceError):
        problem.constraints = ()
    with pytest.raises(ValueError, match="read-only"):
        fit.laplacian[0, 0] = 0
    assert not hasattr(fit, "precision")
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).laplacian, fit.laplacian)
    assert pickle.loads(pickle.dumps(problem)).solve().objective == fit.objective
    assert "components=2" in repr(fit)


def test_the_progress_bar(capsys):
    sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(3))).solve(progress=True)
    assert "structgraph" in capsys.readouterr().err


@linux_only
def test_an_install_with_nowhere_to_cache(tmp_path):
    package = tmp_path / "structgraph"
    shutil.copytree(Path(sg.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {source.parent for source in package.rglob("*.py")}:
        (folder / "__pycache__").touch()  # a file in the way stops root too
    blocked = {
        **os.environ,
        "HOME": "/dev/null",
        "XDG_CACHE_HOME": "/dev/null",
        "NUMBA_CACHE_DIR": "",
    }
    code = f"""
        import structgraph as sg
        assert sg.__file__.startswith({str(tmp_path)!r})
        assert sg.Problem(sg.Precision(), sg.Gaussian([[1, .5], [.5, 1]])).solve().status.solved
        """
    python(code, cwd=tmp_path, env=blocked)
    assert not list(tmp_path.rglob("*.nbi"))


@linux_only
def test_size_limits_refuse_before_allocating():
    python("""
        import resource, numpy as np, pytest, structgraph as sg, structgraph.estimators, cvxpy
        from scipy import sparse
        wide = np.random.default_rng(0).normal(size=(20, 100_000))
        large = sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(700)))
        wide[:, :50].T @ wide[:, :50]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        message = "p = 100,000 nodes and n = 20 samples would need about 800 GB.* 10,000"
        for kind in (sg.LaplacianGraph, sg.KComponentGraph, sg.BipartiteGraph, sg.GraphicalLasso,
                     sg.AttractiveGraph, sg.GFA):
            with pytest.raises(sg.InputError, match=message):
                kind().fit(wide)
        for loss in sg.Gaussian.from_samples(wide), sg.StudentT(wide, 4):
            with pytest.raises(sg.InputError, match=message):
                sg.Problem(sg.Laplacian(), loss)
        with pytest.raises(sg.InputError, match=message):  # no screen takes a concave penalty
            sg.Problem(sg.Laplacian(), sg.Smoothness(wide) + sg.LogDegree(1.0) + sg.MCP(0.1))
        with pytest.raises(sg.InputError, match="limit"):
            sg.Nearest(sparse.eye_array(100_000))
        with pytest.raises(sg.InputError, match='at most 150 nodes.*backend="fast"'):
            large.solve("reference")
        """)


@linux_only
@pytest.mark.parametrize(("backend", "p"), [("fast", 300), ("reference", 140)])
def test_ctrl_c_stops_a_solve(backend, p):
    code = f"""
        import numpy as np, signal, structgraph as sg, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def problem(p):
            X = np.random.default_rng(0).normal(size=(60, p))
            variable = sg.FactorPrecision(5) if {backend!r} == "fast" else sg.Precision()
            return sg.Problem(variable, sg.Gaussian.from_samples(X), [sg.OffDiagonalBudget(9 * p)])
        problem(8).solve_quietly({backend!r}, max_iter=2)
        endless = problem({p})
        threading.Timer(2, print, ["solving"], dict(flush=True)).start()
        try:
            endless.solve({backend!r}, tol=1e-300, max_iter=10**9)
        except KeyboardInterrupt:
            raise SystemExit(7)
        """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "solving\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(30) == 7
        finally:
            child.kill()


def test_python_calls_no_kernel_that_returns_arrays_in_a_tuple():
    """Ctrl-C would end such a call with a SystemError, but only if it came at the right moment."""
    compiled, plain = [], []
    for path in Path(sg.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                is_compiled = {"kernel", "inlined"} & set(map(ast.unparse, node.decorator_list))
                (compiled if is_compiled else plain).append((path, node))
    safe = re.compile(r"None|Array|bool|int|float|tuple\[((bool|int|float)(, )?)+\]")
    for_kernels = [
        (path, node.name)
        for path, node in compiled
        if "kernel" in map(ast.unparse, node.decorator_list)
        and not safe.fullmatch(ast.unparse(node.returns))
    ]
    named_in_python = {
        (path, node.id)
        for path, function in plain
        for node in ast.walk(function)
        if isinstance(node, ast.Name)
    }
    assert for_kernels
    assert all(name.startswith("_") for _, name in for_kernels)
    assert not named_in_python.intersection(for_kernels)


@linux_only
def test_ctrl_c_is_not_lost_while_scs_factors():
    code = """
        import numpy as np, os, scs, signal, threading
        from scipy import sparse
        from structgraph._util.cones import _set_up
        signal.signal(signal.SIGINT, signal.default_int_handler)
        A = sparse.random(8000, 4000, 0.003, format="csc", random_state=0)
        data = {"A": A, "b": np.ones(8000), "c": np.ones(4000)}
        try:
            (timer := threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])).start()
            _set_up(data, {"l": 8000}, verbose=False)
            timer.join()
        except KeyboardInterrupt:
            raise SystemExit(7)
        """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code)]).returncode == 7
