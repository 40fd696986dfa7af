"""What a Spark task needs: files, arrays and the call of a kernel."""
