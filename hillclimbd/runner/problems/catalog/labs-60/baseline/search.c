/* Simulated annealing: flip one sign at a time, and take worse flips less and less often. */

#include "search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SEED = 0 };

static int energy(const int signs[LENGTH]) {
    int total = 0;
    for (int lag = 1; lag < LENGTH; lag++) {
        int correlation = 0;
        for (int i = 0; i + lag < LENGTH; i++)
            correlation += signs[i] * signs[i + lag];
        total += correlation * correlation;
    }
    return total;
}

void anneal(struct schedule schedule, int best[LENGTH]) {
    int signs[LENGTH];
    srand48(SEED);
    for (int i = 0; i < LENGTH; i++)
        signs[i] = best[i] = drand48() < 0.5 ? 1 : -1;

    int current = energy(signs), lowest = current;
    double temperature = schedule.start_temperature;
    double cooling = pow(schedule.end_temperature / temperature, 1.0 / schedule.steps);
    for (long step = 0; step < schedule.steps; step++, temperature *= cooling) {
        int flipped = (int)(drand48() * LENGTH);
        signs[flipped] *= -1;
        int proposed = energy(signs);
        if (drand48() < exp((current - proposed) / temperature))
            current = proposed;
        else
            signs[flipped] *= -1;
        if (current < lowest) {
            lowest = current;
            memcpy(best, signs, sizeof signs);
        }
    }
}
