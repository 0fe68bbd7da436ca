"""`tune`: a search for settings, with Optuna to propose them and sweeps to try them."""
