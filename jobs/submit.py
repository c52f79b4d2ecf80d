#!/usr/bin/env python3
"""Start a job on a Kubernetes cluster: the same command as `trainer submit`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from trainer.cli.main import main

    main(["submit", *sys.argv[1:]])
