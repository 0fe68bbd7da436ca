"""Times purejaxppo beside its peers. Run it as `python -m experiments.benchmark`."""
