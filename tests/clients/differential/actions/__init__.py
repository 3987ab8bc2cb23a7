"""What a script can do to a broker. Each action returns what its user would see."""
