-- Adds challenges and verdicts. What format 1 called confirmed was not measured in pairs.
UPDATE run SET status = json_set(status, '$.verdict', 'unconfirmed')
WHERE json_valid(status) AND json_extract(status, '$.state') = 'completed';

-- Renames the spec's `site` to `context`, and follows the bundled problems to their new folder.
UPDATE run SET
    spec = json_remove(json_set(spec, '$.context', json_extract(spec, '$.site')), '$.site')
WHERE json_valid(spec);
UPDATE run SET
    spec = replace(spec, '/hillclimbd/problems/catalog/', '/hillclimbd/runner/problems/catalog/'),
    status = replace(status, '/hillclimbd/problems/catalog/', '/hillclimbd/runner/problems/catalog/');

-- Gives each route its agent's kind, in the spec and in `settings` events. Only a route has `weight`
-- right after `agent`. The trigger runs once for each row that is inserted.
CREATE TEMP VIEW kinds (agent, kind) AS VALUES ('', '');
CREATE TEMP TRIGGER add_kind INSTEAD OF INSERT ON kinds BEGIN
    UPDATE run SET spec = replace(
        spec,
        printf('{"agent":"%s","weight":', new.agent),
        printf('{"agent":"%s","kind":"%s","weight":', new.agent, new.kind)
    );
    UPDATE events SET body = replace(
        body,
        printf('{"agent":"%s","weight":', new.agent),
        printf('{"agent":"%s","kind":"%s","weight":', new.agent, new.kind)
    ) WHERE search IS NULL;
END;
INSERT INTO kinds VALUES
    ('mutate', 'blind'), ('command', 'command'),
    ('claude-code', 'coding'), ('codex', 'coding'), ('pi', 'coding'),
    ('openai', 'direct'), ('anthropic', 'direct');
DROP VIEW kinds;

-- Format 1 has no reason codes. `resume` needs this one, to tell that the cost cap ended a search.
UPDATE events SET body = json_set(body, '$.reason_code', 'max_cost_usd')
WHERE search IS NOT NULL AND candidate IS NULL AND json_valid(body)
    AND json_extract(body, '$.reason') LIKE 'reached budget.max_cost_usd%';

-- Adds checksums. `checksum` is a function of `journal.py`. Whatever edits a record must renew its
-- checksum afterwards, so this comes last.
ALTER TABLE run ADD spec_checksum INTEGER;
ALTER TABLE run ADD status_checksum INTEGER;
ALTER TABLE events ADD checksum INTEGER;
UPDATE run SET spec_checksum = checksum(spec), status_checksum = checksum(status);
UPDATE events SET checksum = checksum(seq, search, candidate, body);
