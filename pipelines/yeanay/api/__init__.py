"""For notebooks: the same labels, models and metrics on the caller's DataFrame, with no YAML, warehouse or MLflow."""
