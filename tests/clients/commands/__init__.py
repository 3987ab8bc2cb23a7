"""`leveret ctl`, and the commands that explain and repair."""
