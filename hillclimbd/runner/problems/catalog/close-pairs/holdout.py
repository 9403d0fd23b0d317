import random

from closepairs import close_pairs

chance = random.Random(2)
points = [(chance.gauss(0, 0.3), chance.gauss(0, 0.3)) for _ in range(3500)]
pairs = close_pairs(points, 0.03)
print(len(pairs), "pairs, with the checksum", hash(tuple(pairs)))
