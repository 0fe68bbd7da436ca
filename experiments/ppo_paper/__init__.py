"""The figures and the table of Schulman et al. 2017 (arXiv 1707.06347), on MuJoCo."""
