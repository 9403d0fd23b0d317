"""Inputs unlike the timed one. The solution runs apart, so it cannot end the tests early."""

import os
import random
import subprocess
import sys
import unittest
from itertools import combinations


class Counts(unittest.TestCase):
    def check(self, values):
        printed = subprocess.check_output(
            [sys.executable, os.environ["HILLCLIMB_SOLUTION"]],
            input="".join(f"{value}\n" for value in values),
            text=True,
        )
        self.assertEqual(printed.strip(), str(sum(a > b for a, b in combinations(values, 2))))

    def test_no_values(self):
        self.check([])

    def test_ascending(self):
        self.check(range(100))

    def test_descending(self):
        self.check(range(600, 0, -1))

    def test_equal_values_are_not_inversions(self):
        self.check(random.Random(0).choices(range(3), k=700))

    def test_negative_and_very_large_values(self):
        self.check([2**70 + 1, -5, 2**70, 0, -(2**70), 7])


if __name__ == "__main__":
    unittest.main()
