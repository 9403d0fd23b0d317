/* hillclimbd writes a trial's params.json itself, in one layout, so this needs no JSON parser:
 *   "steps": {"type": "int", "low": 1, "high": 9, "default": 3, "value": 7}
 */

#include "params.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

double param(const char *name, double fallback) {
    const char *path = getenv("HILLCLIMB_PARAMS");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file)
        return fallback;
    static char text[1 << 16];
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);

    char opening[256];
    snprintf(opening, sizeof opening, "\"%s\": {", name);
    const char *entry = strstr(text, opening);
    const char *value = entry ? strstr(entry, "\"value\":") : NULL;
    return value ? strtod(value + strlen("\"value\":"), NULL) : fallback;
}
