"""From what the user gave, or what a folder holds, to a checked `Plan`."""
