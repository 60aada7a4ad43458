"""Sound in the packets of the file that it came from."""
