"""What the operating system offers: cores, memory, files and signals."""
