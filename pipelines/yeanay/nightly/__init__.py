"""The nightly job, its stages, and what happens to a release: gate, publishing, retention and erasure."""
