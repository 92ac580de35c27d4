"""Riegeli files, in which XLA stores split messages and continuous profiles."""
