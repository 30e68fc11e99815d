-- Who may do what. `{prefix}` stands for the start of this fleet's role names.

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA lev FROM PUBLIC;
GRANT USAGE ON SCHEMA lev TO {prefix}_hub, {prefix}_machines;

GRANT EXECUTE ON FUNCTION
    identify, check_role, enter, duties, submission_of, summaries_of, journal_of, start, decline, known_runs, relay,
    tell, note_push, hand_over, finish_chore, take_orders, reply
TO {prefix}_machines;

GRANT EXECUTE ON FUNCTION
    identify, record, wake, submit, cancel_queued, abandon, note_landing, prune, invite, remove
TO {prefix}_hub;
GRANT SELECT ON ALL TABLES IN SCHEMA lev TO {prefix}_hub;
GRANT INSERT, UPDATE, DELETE ON submissions, runs, requests, events, orders, chores, moves, watches, spending
TO {prefix}_hub;
-- The names of roles are out of its reach, because `invite` and `remove` act on them as the owner.
GRANT UPDATE (head, pruned_through) ON fleet TO {prefix}_hub;
GRANT UPDATE (state) ON machines TO {prefix}_hub;
