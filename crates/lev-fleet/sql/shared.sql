-- The views and functions that both a hub and the machines rest on. `lev fleet init` replaces them all.
--
-- Each function is one transaction, and may be called again after a lost reply. Rows are locked in this order: a
-- machine's, the fleet's, a submission's.

CREATE OR REPLACE VIEW machine_states AS
SELECT machines.*, state <> 'removed' AND coalesce(seen_at > now() - fleet.lease, false) AS is_reachable
FROM machines, fleet;

CREATE OR REPLACE VIEW placed_runs AS
SELECT runs.id, runs.n, runs.tail, runs.parent, runs.submission, runs.active_until, runs.summary, runs.task, runs.output,
       runs.state AS run_state, submissions.state, submissions.pool, submissions.machine, submissions.is_spawned,
       submissions.is_held, submissions.moves, submissions.origin, submissions.pushed, submissions.landed,
       submissions.turns > submissions.pushed_turns AS has_unpushed, coalesce(is_reachable, false) AS is_reachable
FROM runs JOIN submissions ON submissions.id = runs.submission
LEFT JOIN machine_states ON machine_states.name = submissions.machine
WHERE runs.state <> 'deleted';

-- Differs after a restore from a dump, a recovery to a point in time, and a failover.
CREATE OR REPLACE FUNCTION history() RETURNS text LANGUAGE sql SET search_path = lev, pg_temp AS $$
    SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) || ':' || tableoid::text || ':' || xmin::text FROM birth
$$;

-- The tables may have lost commits, so a run that looks queued may have started. It is not `certain` if only a
-- machine says so.
CREATE OR REPLACE FUNCTION note_restore(certain boolean) RETURNS void LANGUAGE sql SET search_path = lev, pg_temp AS $$
    UPDATE machines SET has_reported = false, may_take_over = may_take_over OR certain
    WHERE state <> 'removed' AND store IS NOT NULL;
    UPDATE fleet SET id = left(md5(gen_random_uuid()::text), 12), history = history();
    UPDATE submissions SET is_held = EXISTS (SELECT FROM machines WHERE NOT has_reported)
    WHERE state IN ('queued', 'claimed', 'started');
    DELETE FROM orders;
$$;

CREATE OR REPLACE FUNCTION release_held() RETURNS void LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    IF NOT EXISTS (SELECT FROM machines WHERE NOT has_reported) THEN
        UPDATE submissions SET is_held = false WHERE is_held;
        IF FOUND THEN
            PERFORM pg_notify('lev_queue', '');
        END IF;
    END IF;
END $$;

-- The first call on every connection. Its result must keep these columns in every version.
CREATE OR REPLACE FUNCTION identify() RETURNS TABLE (version integer, key_check bytea, id text, lease_ms bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
BEGIN
    IF (SELECT fleet.history FROM fleet) <> history() THEN
        PERFORM pg_advisory_xact_lock(hashtext('lev fleet restore'));
        IF (SELECT fleet.history FROM fleet) <> history() THEN
            PERFORM note_restore(true);
        END IF;
    END IF;
    RETURN QUERY SELECT fleet.version, fleet.key_check, fleet.id, (extract(epoch FROM lease) * 1000)::bigint FROM fleet;
END $$;

-- Stores a batch of events with all that follows from them.
--
-- Positions come from the fleet's locked row. With a sequence, a later one could be committed first, and a reader
-- would pass over the earlier.
CREATE OR REPLACE FUNCTION record(sender text, batch jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    added integer := jsonb_array_length(batch -> 'events');
    before bigint;
    delta jsonb;
BEGIN
    UPDATE fleet SET head = head + added RETURNING head - added INTO before;

    INSERT INTO runs (id, submission, parent, state, active_until, summary, task, output)
    SELECT id, submission, parent, state, active_until,
           decode(summary, 'base64'), decode(task, 'base64'), decode(output, 'base64')
    FROM jsonb_to_recordset(batch -> 'runs') AS given (
        id text, submission text, parent text, state text, active_until bigint, summary text, task text, output text
    )
    ON CONFLICT (id) DO UPDATE SET
        state = excluded.state, active_until = excluded.active_until, is_arriving = false,
        summary = excluded.summary, task = coalesce(runs.task, excluded.task),
        output = coalesce(excluded.output, runs.output)
    WHERE runs.submission = excluded.submission;

    INSERT INTO events
    SELECT before + place, batch ->> 'source', (event ->> 'seq')::bigint, sender, event ->> 'submission',
           event ->> 'run', decode(event ->> 'body', 'base64')
    FROM jsonb_array_elements(batch -> 'events') WITH ORDINALITY AS given (event, place);

    INSERT INTO requests (id, run, body)
    SELECT id, run, decode(body, 'base64')
    FROM jsonb_to_recordset(batch -> 'requests') AS given (id text, run text, body text)
    ON CONFLICT (id) DO UPDATE SET body = NULL WHERE requests.run = excluded.run AND excluded.body IS NULL;
    UPDATE requests SET body = NULL
    FROM jsonb_to_recordset(batch -> 'runs') AS given (id text, state text)
    WHERE requests.run = given.id AND given.state = 'deleted';

    INSERT INTO spending
    SELECT day, decode(digest, 'base64'), decode(label, 'base64'), calls, unpriced_calls,
           prompt_tokens, completion_tokens, cached_tokens, cache_write_tokens, cost_usd
    FROM jsonb_to_recordset(batch -> 'spending') AS given (
        day text, digest text, label text, calls bigint, unpriced_calls bigint, prompt_tokens float8,
        completion_tokens float8, cached_tokens float8, cache_write_tokens float8, cost_usd float8
    )
    ON CONFLICT (day, digest) DO UPDATE SET
        calls = spending.calls + excluded.calls, unpriced = spending.unpriced + excluded.unpriced,
        prompt = spending.prompt + excluded.prompt, completion = spending.completion + excluded.completion,
        cached = spending.cached + excluded.cached, cache_write = spending.cache_write + excluded.cache_write,
        cost_usd = spending.cost_usd + excluded.cost_usd;

    FOR delta IN SELECT * FROM jsonb_array_elements(batch -> 'deltas') LOOP
        PERFORM pg_notify('lev_events', concat_ws(' ',
            before + (delta ->> 'after')::integer, delta ->> 'submission', delta ->> 'run', delta ->> 'body'
        ));
    END LOOP;
    IF added > 0 THEN
        PERFORM pg_notify('lev_events', (before + added)::text);
    END IF;
END $$;
