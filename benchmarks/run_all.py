"""Run every benchmark in sequence. This takes about two hours, and needs an idle machine."""

import subprocess
import sys
from pathlib import Path

# Shared modules, and `document_text`, which needs a directory of contracts.
SKIPPED_MODULES = {"document_text", "fast_server", "paths", "processes", "reporting", "run_all"}


def main():
    """Run each script in this directory, and stop at the first one that fails."""
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.stem not in SKIPPED_MODULES:
            print(f"\n===== {script.name}", flush=True)
            subprocess.run([sys.executable, script], check=True)


if __name__ == "__main__":
    main()
