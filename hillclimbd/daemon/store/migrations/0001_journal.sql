-- One row. `status` is the run's last status while it is at rest, so that listing it needs no
-- replay, and NULL while it is queued or running.
CREATE TABLE run (
    spec TEXT NOT NULL,
    status TEXT
);

CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    search TEXT,
    candidate TEXT,
    body TEXT NOT NULL
);

CREATE INDEX events_of_candidate ON events (search, candidate);
