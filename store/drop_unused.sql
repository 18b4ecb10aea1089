-- Drops the texts that no event names any more.
DELETE FROM bodies WHERE ltrim(hash, '-') IN (
    SELECT hash FROM bodies EXCEPT SELECT unnest([request_hash, response_hash, content_hash]) FROM events
);
DELETE FROM long_values WHERE hash IN (
    SELECT hash FROM long_values EXCEPT SELECT unnest([expected_hash, actual_hash]) FROM events
);
DELETE FROM answers WHERE response_hash IN (SELECT response_hash FROM answers EXCEPT SELECT response_hash FROM events);
