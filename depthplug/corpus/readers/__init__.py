"""The formats of users' text."""
