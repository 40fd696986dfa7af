"""Where results are kept: Delta tables, state files, the lock and MLflow."""
