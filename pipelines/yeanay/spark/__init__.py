"""Starts Spark, and runs kernels on its executors."""
