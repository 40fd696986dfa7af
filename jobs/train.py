"""spark-submit jobs/train.py CONFIG [--set KEY=VALUE]: the same as `yeanay train`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
