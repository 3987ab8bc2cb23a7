"""What a restart, a kill and a backup keep."""
