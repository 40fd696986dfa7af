"""spark-submit jobs/rank.py CONFIG [--set KEY=VALUE]: the same as `yeanay rank`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["rank", *sys.argv[1:]])
