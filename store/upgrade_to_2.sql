-- From format 1. No event changes.
ALTER TABLE events ADD COLUMN identity_hash VARCHAR;
ALTER TABLE events ADD COLUMN model VARCHAR;
ALTER TABLE events ADD COLUMN origin VARCHAR;
ALTER TABLE events ADD COLUMN fresh VARCHAR[];
ALTER TABLE events ADD COLUMN cost DOUBLE;
ALTER TABLE events ADD COLUMN latency_ms INTEGER;
UPDATE log_format SET format = 2;
