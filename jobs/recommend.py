"""spark-submit jobs/recommend.py CONFIG [--set KEY=VALUE]: the same as `yeanay recommend`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["recommend", *sys.argv[1:]])
