"""Reads the dicts of columns that `costs` returns."""

from collections import Counter


def rows(table, *columns):
    return list(zip(*(table[column] for column in columns), strict=True))


def sums(table, amount, *columns):
    found = Counter()
    for size, *key in rows(table, amount, *columns):
        found[tuple(key)] += size
    return found
