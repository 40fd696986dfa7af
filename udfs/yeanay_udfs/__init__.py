"""The executor side of yeanay: NumPy and numba on plain arrays. Imports neither pyspark nor yeanay."""
