#pragma once

enum { LENGTH = 60 };

struct schedule {
    long steps;
    double start_temperature, end_temperature;
};

/* Leaves the sequence of the lowest energy that it met in `best`. */
void anneal(struct schedule schedule, int best[LENGTH]);
