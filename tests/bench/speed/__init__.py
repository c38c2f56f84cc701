"""The parts of run.py. Start with rows.py, which says what is compared."""
