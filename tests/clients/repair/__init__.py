"""Order per key, deduplication, and the commands that explain and repair."""
