"""Merge sort that counts as it merges. Short stretches are counted pair by pair."""

import sys
from itertools import combinations

from hillclimb import spaces


def sort_and_count(values, cutoff):
    if len(values) <= cutoff:
        return sorted(values), sum(a > b for a, b in combinations(values, 2))
    middle = len(values) // 2
    left, in_left = sort_and_count(values[:middle], cutoff)
    right, in_right = sort_and_count(values[middle:], cutoff)
    merged, across, taken = [], 0, 0
    for value in right:
        while taken < len(left) and left[taken] <= value:
            merged.append(left[taken])
            taken += 1
        merged.append(value)
        across += len(left) - taken
    return merged + left[taken:], in_left + in_right + across


print(sort_and_count([int(line) for line in sys.stdin], **spaces.params())[1])
