"""spark-submit jobs/nightly.py CONFIG [--set KEY=VALUE]: the same as `yeanay run`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
