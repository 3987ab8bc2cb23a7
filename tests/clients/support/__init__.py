"""The helpers that tests of more than one subject share. Their fixtures are in conftest.py."""
