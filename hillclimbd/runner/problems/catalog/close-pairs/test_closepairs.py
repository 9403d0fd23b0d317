import itertools
import math
import random
import unittest

from closepairs import close_pairs


class ClosePairs(unittest.TestCase):
    def test_agrees_with_comparing_every_pair(self):
        chance = random.Random(0)
        points = [(chance.uniform(-1, 1), chance.uniform(-1, 1)) for _ in range(120)]
        for distance in 0.01, 0.1, 0.2, 0.45:
            pairs = itertools.combinations(range(len(points)), 2)
            expected = [(a, b) for a, b in pairs if math.dist(points[a], points[b]) <= distance]
            self.assertEqual(close_pairs(points, distance), expected)

    def test_the_distance_itself_counts_as_close(self):
        self.assertEqual(close_pairs([(0, 0), (0, 0.25), (0, 0.75)], 0.25), [(0, 1)])

    def test_equal_points_are_a_pair(self):
        self.assertEqual(close_pairs([(0.5, 0.5), (0.5, 0.5)], 0), [(0, 1)])
