-- What describes a whole case, such as its language. Each label is a matrix axis and a filter in the report.
CREATE OR REPLACE VIEW case_labels AS
-- Empty until the views that a manifest lists under `labels` take its place.
SELECT run_id, case_id, name AS label, name AS value FROM events WHERE false;
