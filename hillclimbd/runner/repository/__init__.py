"""A Git repository as a problem: reading it, copying it, and building and scoring changes to it."""
