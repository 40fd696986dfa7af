"""Brings each event of the input into the `events` table exactly once: plan, check, apply."""
