"""spark-submit jobs/label.py CONFIG [--set KEY=VALUE]: the same as `yeanay label`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["label", *sys.argv[1:]])
