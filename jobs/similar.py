"""spark-submit jobs/similar.py CONFIG [--set KEY=VALUE]: the same as `yeanay similar`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["similar", *sys.argv[1:]])
