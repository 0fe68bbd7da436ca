"""Reads what a sweep produced: tables, statistics, figures and scores."""
