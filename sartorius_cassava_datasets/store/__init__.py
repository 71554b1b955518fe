"""Prepared folders: their files, committing them, checking them and reading them."""
