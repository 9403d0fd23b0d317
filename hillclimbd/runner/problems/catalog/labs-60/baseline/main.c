#include <stdio.h>

#include "params.h"
#include "search.h"

int main(void) {
    struct schedule schedule = {
        .steps = (long)param("steps", 200000),
        .start_temperature = param("start_temperature", 100),
        .end_temperature = param("end_temperature", 10),
    };
    int signs[LENGTH];
    anneal(schedule, signs);

    FILE *file = fopen("submission.csv", "w");
    if (!file) {
        perror("submission.csv");
        return 1;
    }
    fputs("id,sign\n", file);
    for (int i = 0; i < LENGTH; i++)
        fprintf(file, "%d,%d\n", i, signs[i]);
    return fclose(file) != 0;
}
