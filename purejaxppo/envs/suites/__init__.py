"""Other packages' environments, each given gymnax's interface."""
