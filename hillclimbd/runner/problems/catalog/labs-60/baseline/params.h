#pragma once

/* Returns this trial's value of a numeric parameter, or `fallback` if it has none. */
double param(const char *name, double fallback);
