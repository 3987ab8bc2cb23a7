"""One module for each kind of script that is made of actions."""
