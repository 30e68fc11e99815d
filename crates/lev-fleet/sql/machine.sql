-- All that a machine's role can do. It has no right on any table, and each function knows the machine by its role.

CREATE OR REPLACE FUNCTION own_row() RETURNS machines LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    me machines;
BEGIN
    SELECT * INTO me FROM machines WHERE role = session_user AND state <> 'removed';
    IF NOT FOUND THEN
        RAISE 'this machine is no longer in the fleet' USING ERRCODE = 'LV002',
            HINT = '`lev fleet invite MACHINE` gives it a new invitation';
    END IF;
    RETURN me;
END $$;

-- The caller's row, if no later `lev join` has taken its place.
CREATE OR REPLACE FUNCTION caller(own_session bigint) RETURNS machines
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := own_row();
BEGIN
    IF own_session < me.session THEN
        RAISE 'another `lev join` has taken the place of the machine %', me.name USING ERRCODE = 'LV002',
            HINT = 'give each machine an invitation and a home of its own';
    END IF;
    IF own_session > me.session OR NOT me.has_reported THEN
        RAISE 'the database has been restored, and this machine has not reported yet' USING ERRCODE = 'LV001';
    END IF;
    RETURN me;
END $$;

CREATE OR REPLACE FUNCTION locked_caller(own_session bigint) RETURNS machines
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM machines WHERE role = session_user FOR NO KEY UPDATE;
    RETURN caller(own_session);
END $$;

-- Fails unless the submission has been started by this machine. The fleet's lock keeps it so until the commit.
CREATE OR REPLACE FUNCTION require_own(me machines, ids text[]) RETURNS void
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    IF EXISTS (
        SELECT FROM unnest(ids) AS given (id) WHERE NOT EXISTS (
            SELECT FROM submissions
            WHERE submissions.id = given.id AND machine = me.name AND state IN ('started', 'ended')
        )
    ) THEN
        RAISE 'a run is no longer this machine''s' USING ERRCODE = 'LV001';
    END IF;
END $$;

-- Records a batch whose every row is about these submissions.
CREATE OR REPLACE FUNCTION record_own(me machines, ids text[], batch jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    IF batch ->> 'source' <> me.store AND batch ->> 'source' NOT LIKE 'fleet-%' OR EXISTS (
        SELECT FROM jsonb_to_recordset((batch -> 'runs') || (batch -> 'events') || (batch -> 'deltas')
                                       || (batch -> 'requests')) AS given (submission text, id text, run text)
        LEFT JOIN runs ON runs.id = coalesce(given.run, given.id)
        WHERE given.submission IS NULL OR given.submission <> ALL (ids) OR runs.submission <> given.submission
    ) THEN
        RAISE 'a batch tells of a run that is not this machine''s' USING ERRCODE = 'LV001';
    END IF;
    PERFORM record(me.name, batch);
END $$;

CREATE OR REPLACE FUNCTION has_other_taker(submission submissions, me machines) RETURNS boolean
LANGUAGE sql SET search_path = lev, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM machine_states
        WHERE name <> me.name AND state = 'active' AND is_reachable AND submission.pool = ANY (pools)
          AND name <> ALL (submission.declined_by)
    )
$$;

CREATE OR REPLACE FUNCTION check_role() RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT name FROM own_row()
$$;

-- After a restore, or under a new name: gives a machine the trees that its daemon has, or has let go of.
CREATE OR REPLACE FUNCTION take_report(me machines, held text[], moved_out text[]) RETURNS void
LANGUAGE sql SET search_path = lev, pg_temp AS $$
    UPDATE submissions SET
        state = CASE WHEN state = 'ended' AND is_spawned THEN 'ended' ELSE 'started' END,
        machine = me.name, epoch = epoch + 1
    WHERE id = ANY (held || moved_out) AND CASE
        WHEN state IN ('queued', 'claimed') THEN NOT me.has_reported AND is_held AND (
            -- A move that is known has left a chore.
            id = ANY (held) OR NOT EXISTS (SELECT FROM chores WHERE machine = me.name AND submission = id)
        )
        WHEN state IN ('started', 'ended') AND id = ANY (held) AND machine IS DISTINCT FROM me.name THEN
            me.may_take_over OR EXISTS (SELECT FROM machines WHERE name = machine AND store = me.store)
        ELSE false
    END
$$;

-- Begins a session.
CREATE OR REPLACE FUNCTION enter(
    last_session bigint, journal text, journal_head bigint, offered text[], room integer, own_release text,
    held text[], moved_out text[]
) RETURNS TABLE (name text, session bigint, acked bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines;
BEGIN
    PERFORM FROM machines WHERE role = session_user FOR NO KEY UPDATE;
    me := own_row();
    IF me.store IS DISTINCT FROM journal THEN
        IF me.state <> 'invited' THEN
            RAISE 'the machine % has joined with another journal than this home''s', me.name USING ERRCODE = 'LV002',
                HINT = 'give each machine an invitation of its own, from `lev fleet invite MACHINE`';
        END IF;
        me.acked := journal_head;
    ELSIF me.acked > journal_head THEN
        RAISE 'the journal of % is older than what it has relayed', me.name USING ERRCODE = 'LV002',
            HINT = 'retry or cancel its runs, remove the machine, and join from a new home';
    END IF;
    IF EXISTS (SELECT FROM machines AS other WHERE store = journal AND other.name <> me.name AND state <> 'removed') THEN
        RAISE 'this home has joined as another machine' USING ERRCODE = 'LV002',
            HINT = 'remove that one first, with `lev fleet remove MACHINE`';
    END IF;
    PERFORM FROM fleet FOR UPDATE;
    me.store := journal;
    PERFORM take_report(me, held, moved_out);
    UPDATE machines SET
        state = CASE state WHEN 'invited' THEN 'active' ELSE state END, store = journal, acked = me.acked,
        session = greatest(machines.session, last_session) + 1, has_reported = true, may_take_over = false,
        pools = offered, capacity = room, release = own_release, seen_at = now()
    WHERE machines.name = me.name RETURNING * INTO me;
    UPDATE submissions SET declined_by = array_remove(declined_by, me.name)
    WHERE state = 'queued' AND me.name = ANY (declined_by);
    PERFORM release_held();
    RETURN QUERY SELECT me.name, me.session, me.acked;
END $$;

-- Renews the machine's claims, and adds as many as it has room for.
CREATE OR REPLACE FUNCTION claim(me machines) RETURNS void LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    term interval := (SELECT lease FROM fleet);
    at_work integer := (SELECT count(*) FROM submissions WHERE machine = me.name AND state IN ('claimed', 'started'));
    room integer := least(me.capacity - at_work, 64);
BEGIN
    UPDATE submissions SET lease_until = now() + term
    WHERE machine = me.name AND state = 'claimed' AND lease_until < now() + term / 2;
    IF me.state <> 'active' OR room <= 0 THEN
        RETURN;
    END IF;
    -- Only a claim expires. No epoch can stop a shell, so what has started is never handed out again.
    WITH taken AS (
        SELECT due.id FROM unnest(me.pools) AS own (pool), LATERAL (
            SELECT id, n FROM submissions
            WHERE pool = own.pool AND state IN ('queued', 'claimed') AND NOT is_held
              AND (state = 'queued' AND me.name <> ALL (declined_by) OR lease_until < now())
            ORDER BY n LIMIT room FOR NO KEY UPDATE SKIP LOCKED
        ) AS due ORDER BY n LIMIT room
    )
    UPDATE submissions SET state = 'claimed', machine = me.name, epoch = epoch + 1, lease_until = now() + term
    FROM taken WHERE submissions.id = taken.id;
END $$;

-- Says that the machine is alive, claims, and lists all that it has to do. `number` is the `as_of` of a chore, the
-- turns of a push, or the generation of a watch.
CREATE OR REPLACE FUNCTION duties(own_session bigint, own_acked bigint, lag bigint)
RETURNS TABLE (kind text, id text, epoch integer, number bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
#variable_conflict use_column
DECLARE
    me machines;
BEGIN
    PERFORM FROM machines WHERE role = session_user FOR NO KEY UPDATE;
    me := own_row();
    -- A restore from a snapshot of the disk shows in no other way.
    IF me.has_reported AND (own_session > me.session OR own_session = me.session AND own_acked > me.acked) THEN
        PERFORM note_restore(false);
        me.has_reported := false;
    END IF;
    IF NOT me.has_reported THEN
        RETURN QUERY SELECT 'enter', '', 0, 0::bigint;
        RETURN;
    END IF;
    me := caller(own_session);
    UPDATE machines SET seen_at = now(), lag_ms = lag WHERE name = me.name;
    PERFORM claim(me);

    RETURN QUERY
        (SELECT chores.kind, submissions.id::text COLLATE "default", 0, as_of
        FROM chores JOIN submissions ON submissions.id = submission
        -- A tree that has moved stays in the old journal until the new one has it.
        WHERE chores.machine = me.name AND (is_spawned OR state IN ('ended', 'abandoned', 'pruned'))
        ORDER BY chores.kind LIMIT 64)
    UNION ALL
        SELECT 'start', id COLLATE "default", epoch, 0 FROM submissions
        WHERE machine = me.name AND state IN ('claimed', 'started') AND NOT is_spawned AND NOT is_held
    UNION ALL
        SELECT 'push', id, epoch, turns FROM submissions
        WHERE machine = me.name AND turns > pushed_turns AND state IN ('started', 'ended') AND is_spawned
    UNION ALL
        SELECT 'move', submissions.id, epoch, 0 FROM submissions JOIN runs ON runs.id = submissions.id
        WHERE machine = me.name AND submissions.state = 'started' AND is_spawned AND has_repo AND NOT is_held
          AND (runs.state = 'moving'
               OR runs.state = 'parked' AND me.state = 'draining' AND has_other_taker(submissions, me))
    UNION ALL
        SELECT 'watch', id, epoch, generation FROM watches JOIN submissions ON id = submission
        WHERE machine = me.name AND until > now()
    UNION ALL
        SELECT 'orders', '', 0, 0 WHERE EXISTS (SELECT FROM orders WHERE machine = me.name AND reply IS NULL);
END $$;

CREATE OR REPLACE FUNCTION submission_of(own_session bigint, wanted text)
RETURNS TABLE (spec bytea, origin bytea, pushed bytea, summary bytea, moves integer, epoch integer)
LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT spec, origin, pushed, summary, moves, epoch
    FROM submissions JOIN runs USING (id), caller(own_session) AS me
    WHERE id = wanted AND machine = me.name AND submissions.state IN ('claimed', 'started', 'ended')
$$;

CREATE OR REPLACE FUNCTION summaries_of(own_session bigint, wanted text) RETURNS TABLE (id text, summary bytea)
LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT id, summary FROM placed_runs, caller(own_session) AS me
    WHERE submission = wanted AND machine = me.name ORDER BY n
$$;

CREATE OR REPLACE FUNCTION journal_of(own_session bigint, wanted text) RETURNS SETOF bytea
LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT journal FROM moves JOIN submissions ON id = submission, caller(own_session) AS me
    WHERE id = wanted AND machine = me.name
$$;

-- The fence: a run may be spawned only after this has returned true.
CREATE OR REPLACE FUNCTION start(own_session bigint, wanted text, own_epoch integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := caller(own_session);
BEGIN
    UPDATE submissions SET state = 'started', lease_until = NULL
    WHERE id = wanted AND machine = me.name AND epoch = own_epoch AND state IN ('claimed', 'started') AND NOT is_held;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM chores WHERE machine = me.name AND submission = wanted;
    RETURN true;
END $$;

-- Gives up a submission. Another machine gets it if one may; else a new run ends with `failure`. A tree that has moved
-- goes back to the queue, even once it is started if the daemon `has_refused` it. The machine may try again later.
CREATE OR REPLACE FUNCTION decline(
    own_session bigint, wanted text, own_epoch integer, has_refused boolean, notice jsonb, failure jsonb
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := locked_caller(own_session);
    given_up submissions;
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    SELECT * INTO given_up FROM submissions
    WHERE id = wanted AND machine = me.name AND epoch = own_epoch AND state IN ('claimed', 'started') AND NOT is_spawned
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF given_up.state = 'claimed' AND (given_up.moves > 0 OR has_other_taker(given_up, me)) OR given_up.moves > 0 AND has_refused THEN
        UPDATE submissions SET
            state = 'queued', machine = NULL, declined_by = array_remove(declined_by, me.name) || me.name,
            lease_until = now() + 2 * (SELECT lease FROM fleet)
        WHERE id = wanted;
        IF me.name <> ALL (given_up.declined_by) THEN
            PERFORM record_own(me, ARRAY[wanted], notice);
        END IF;
        PERFORM pg_notify('lev_queue', given_up.pool);
    ELSIF given_up.moves = 0 THEN
        UPDATE submissions SET state = 'ended' WHERE id = wanted;
        PERFORM record_own(me, ARRAY[wanted], failure);
    END IF;
END $$;

-- Which of these runs the fleet knows. Only those that are the machine's own come with more than their id.
CREATE OR REPLACE FUNCTION known_runs(own_session bigint, wanted text[])
RETURNS TABLE (id text, submission text, origin bytea, arrives_at_move integer)
LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT runs.id, own.id, own.origin, CASE WHEN is_arriving THEN own.moves END
    FROM caller(own_session) AS me CROSS JOIN runs
    LEFT JOIN submissions AS own ON own.id = submission AND own.machine = me.name AND own.state IN ('started', 'ended')
    WHERE runs.id = ANY (wanted)
$$;

-- Stores the events of the machine's journal after `expected`, through `reached`. Returns how far it is stored now.
CREATE OR REPLACE FUNCTION relay(own_session bigint, expected bigint, reached bigint, ids text[], rested text[], batch jsonb)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := locked_caller(own_session);
BEGIN
    IF me.acked <> expected THEN
        RETURN me.acked;
    END IF;
    PERFORM require_own(me, ids || rested);
    PERFORM record_own(me, ids, batch);
    UPDATE machines SET acked = reached WHERE name = me.name;

    UPDATE submissions SET
        is_spawned = true,
        state = CASE WHEN runs.state IN ('finished', 'deleted') THEN 'ended' ELSE 'started' END,
        -- A summary may be ahead of its events, so an end counts even before its event has come.
        turns = turns + (has_repo AND (
            submissions.id = ANY (rested) OR submissions.state = 'started' AND runs.state = 'finished'
        ))::integer
    FROM runs
    WHERE submissions.id = ANY (ids) AND runs.id = submissions.id AND NOT runs.is_arriving
      AND (NOT is_spawned OR submissions.id = ANY (rested)
           OR (submissions.state = 'ended') <> (runs.state IN ('finished', 'deleted')));
    DELETE FROM moves USING submissions WHERE id = submission AND id = ANY (ids) AND is_spawned;
    RETURN reached;
END $$;

-- Stores a batch of the fleet's own events about a tree, once.
CREATE OR REPLACE FUNCTION tell(own_session bigint, wanted text, batch jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := locked_caller(own_session);
BEGIN
    PERFORM require_own(me, ARRAY[wanted]);
    IF NOT EXISTS (SELECT FROM events WHERE source = batch ->> 'source') THEN
        PERFORM record_own(me, ARRAY[wanted], batch);
    END IF;
END $$;

-- Notes that the turns `through` this one are pushed, and the `work` if that is news. Either may be null.
CREATE OR REPLACE FUNCTION note_push(own_session bigint, wanted text, through integer, work bytea, batch jsonb)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    SELECT tell(own_session, wanted, batch);
    UPDATE submissions SET pushed_turns = greatest(pushed_turns, through), pushed = coalesce(work, pushed)
    WHERE id = wanted;
$$;

-- Puts a tree that the machine's daemon has let go of back in the queue, with its history.
CREATE OR REPLACE FUNCTION hand_over(own_session bigint, wanted text, own_epoch integer, history bytea)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := locked_caller(own_session);
    queue text;
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    UPDATE submissions SET
        state = 'queued', queued_at = now(), machine = NULL, declined_by = '{}', is_spawned = false, moves = moves + 1,
        pushed_turns = turns
    WHERE id = wanted AND machine = me.name AND epoch = own_epoch AND state = 'started' RETURNING pool INTO queue;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    INSERT INTO moves VALUES (wanted, history) ON CONFLICT (submission) DO UPDATE SET journal = excluded.journal;
    UPDATE runs SET is_arriving = true WHERE submission = wanted;
    INSERT INTO chores VALUES (me.name, wanted, 'erase') ON CONFLICT DO NOTHING;
    PERFORM pg_notify('lev_queue', queue);
END $$;

CREATE OR REPLACE FUNCTION finish_chore(own_session bigint, wanted text, done text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
    DELETE FROM chores USING caller(own_session) AS me WHERE machine = me.name AND submission = wanted AND kind = done
$$;

-- Takes the orders that have not expired, but for those in hand. One that `was_taken` may have been carried out.
CREATE OR REPLACE FUNCTION take_orders(own_session bigint, in_hand text[])
RETURNS TABLE (id text, body bytea, was_taken boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
#variable_conflict use_column
DECLARE
    me machines := caller(own_session);
BEGIN
    -- A hub removes its orders, unless it has died.
    DELETE FROM orders WHERE machine = me.name AND expires_at < now() - interval '1 hour';
    RETURN QUERY
    WITH due AS (
        SELECT id, is_taken FROM orders
        WHERE machine = me.name AND reply IS NULL AND id <> ALL (in_hand)
          AND now() < expires_at + CASE WHEN is_taken THEN interval '10 minutes' ELSE interval '0' END
        FOR UPDATE
    )
    UPDATE orders SET is_taken = true FROM due WHERE orders.id = due.id RETURNING orders.id, orders.body, due.is_taken;
END $$;

CREATE OR REPLACE FUNCTION reply(own_session bigint, wanted text, outcome bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    me machines := caller(own_session);
BEGIN
    UPDATE orders SET reply = outcome WHERE id = wanted AND machine = me.name AND reply IS NULL;
    PERFORM pg_notify('lev_replies', wanted);
END $$;
