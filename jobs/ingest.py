"""spark-submit jobs/ingest.py CONFIG [--set KEY=VALUE]: the same as `yeanay ingest`."""

import sys

from yeanay.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
