"""Blocks of events and of labelled pairs."""
