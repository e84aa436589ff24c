"""The parts of the main suite, which models.py runs."""
