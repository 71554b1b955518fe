"""The programs that are timed. Each function runs in a process of its own and checks its output.

A module imports all that it needs at its top, so that imports stay outside the stopwatch.
"""
