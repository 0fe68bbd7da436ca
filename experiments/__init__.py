"""Scripts on the public API. Their results are under results/."""
