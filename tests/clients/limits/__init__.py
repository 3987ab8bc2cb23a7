"""Alarms and limits, and how one client is kept from harming the others."""
