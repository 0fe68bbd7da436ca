"""How the presets were found, and what they score."""
