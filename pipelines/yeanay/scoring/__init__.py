"""Uses a fitted model: lists, predictions, storage and the MLflow pyfunc."""
