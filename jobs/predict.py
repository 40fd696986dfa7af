"""spark-submit jobs/predict.py CONFIG [--set KEY=VALUE]: the same as `yeanay predict`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
