"""Set up a virtual environment, and run the quickstart or the tests in it.

    python run.py quickstart [PRICES.csv]
    python run.py test [PYTEST OPTIONS]

The environment is .venv, or the folder that STRUCTGRAPH_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
JOBS = {
    "quickstart": ("plot", [str(ROOT / "examples" / "quickstart.py")]),
    "test": ("test", ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]),
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("structgraph needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    extra, command = JOBS[sys.argv[1]]
    home = Path(os.environ.get("STRUCTGRAPH_VENV", ROOT / ".venv")).resolve()
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(home, with_pip=True)
    print(f"Installing into {home}", flush=True)
    install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--disable-pip-version-check",
        "-e",
        f"{ROOT}[{extra}]",
    ]
    folder = ROOT if extra == "test" else None
    status = subprocess.call([python, *install])
    sys.exit(status or subprocess.call([python, *command, *sys.argv[2:]], cwd=folder))
