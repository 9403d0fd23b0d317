-- Adds challenges and verdicts. What format 1 called confirmed was not measured in pairs.
UPDATE run SET status = json_set(status, '$.verdict', 'unconfirmed')
WHERE json_valid(status) AND json_extract(status, '$.state') = 'completed';
