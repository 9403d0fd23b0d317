import random

from closepairs import close_pairs

chance = random.Random(1)
points = [(chance.random(), chance.random()) for _ in range(3000)]
pairs = close_pairs(points, 0.02)
print(len(pairs), "pairs, with the checksum", hash(tuple(pairs)))
