"""Fitted models as they are stored: plain named values, and never pickle."""
