"""The commands other than the nightly job and its stages."""
