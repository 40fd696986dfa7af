"""spark-submit jobs/evaluate.py CONFIG [--set KEY=VALUE]: the same as `yeanay evaluate`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
