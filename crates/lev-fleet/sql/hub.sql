-- What a hub changes in more than one row. Its role may also read and write the tables.

CREATE OR REPLACE FUNCTION wake(machine text, why text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('lev_machine_' || machine, why) WHERE machine IS NOT NULL
$$;

-- Queues runs, unless one of their keys is taken.
CREATE OR REPLACE FUNCTION submit(queued jsonb, batch jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    IF EXISTS (
        SELECT FROM jsonb_to_recordset(queued) AS given (key text)
        JOIN submissions ON submissions.key = decode(given.key, 'base64')
    ) THEN
        RETURN;
    END IF;
    INSERT INTO submissions (id, key, fingerprint, pool, spec, origin, has_repo)
    SELECT id, decode(key, 'base64'), decode(fingerprint, 'base64'), pool, decode(spec, 'base64'),
           decode(origin, 'base64'), has_repo
    FROM jsonb_to_recordset(queued) AS given (
        id text, key text, fingerprint text, pool text, spec text, origin text, has_repo boolean
    );
    PERFORM record(NULL, batch);
    PERFORM pg_notify('lev_queue', queued -> 0 ->> 'pool');
END $$;

-- Ends a tree that no machine has started. Returns false if one has.
CREATE OR REPLACE FUNCTION cancel_queued(wanted text, batch jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    UPDATE submissions SET state = 'ended', machine = NULL, epoch = epoch + 1
    WHERE id = wanted AND state IN ('queued', 'claimed') AND NOT is_held;
    IF FOUND THEN
        DELETE FROM moves WHERE submission = wanted;
        PERFORM record(NULL, batch);
    END IF;
    RETURN EXISTS (SELECT FROM events WHERE source = batch ->> 'source');
END $$;

-- Takes a tree from its machine, which cancels it if it ever returns, and queues what is to follow it, if anything.
-- `seen` is the tree's last event that the batch was made from. Returns false if there has been another since.
CREATE OR REPLACE FUNCTION abandon(wanted text, seen bigint, batch jsonb, queued jsonb, queued_batch jsonb)
RETURNS boolean LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    holder text;
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    IF EXISTS (SELECT FROM events WHERE source = batch ->> 'source') THEN
        RETURN true;
    END IF;
    IF EXISTS (SELECT FROM events WHERE submission = wanted AND pos > seen) THEN
        RETURN false;
    END IF;
    UPDATE submissions SET state = 'abandoned', epoch = epoch + 1, pushed_turns = turns
    WHERE id = wanted AND state <> 'pruned' RETURNING machine INTO holder;
    IF holder IS NOT NULL THEN
        INSERT INTO chores VALUES (holder, wanted, 'cancel') ON CONFLICT DO NOTHING;
    END IF;
    DELETE FROM moves WHERE submission = wanted;
    PERFORM record(NULL, batch);
    PERFORM wake(holder, 'duties');
    IF jsonb_array_length(queued) > 0 THEN
        PERFORM submit(queued, queued_batch);
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION note_landing(wanted text, landing bytea, batch jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    IF NOT EXISTS (SELECT FROM events WHERE source = batch ->> 'source') THEN
        UPDATE submissions SET landed = landing WHERE id = wanted;
        PERFORM record(NULL, batch);
    END IF;
END $$;

-- Frees a tree whose runs have all ended by the second `before`. The submission's row stays, so that its key is never
-- used again, and so do the `deleted` events of the batch. Returns whether the tree has gone.
CREATE OR REPLACE FUNCTION prune(wanted text, before bigint, batch jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = lev, pg_temp AS $$
DECLARE
    tree submissions;
    last_pos bigint;
BEGIN
    PERFORM FROM fleet FOR UPDATE;
    SELECT * INTO tree FROM submissions WHERE id = wanted FOR NO KEY UPDATE;
    IF tree.state NOT IN ('ended', 'abandoned') OR EXISTS (
        SELECT FROM runs WHERE submission = wanted AND active_until > before
    ) THEN
        RETURN tree.state = 'pruned';
    END IF;
    -- A worktree stays on its machine if it may hold work that was never pushed.
    IF tree.state = 'ended' AND tree.is_spawned AND tree.turns <= tree.pushed_turns THEN
        INSERT INTO chores SELECT tree.machine, wanted, 'erase', max(active_until) FROM runs WHERE submission = wanted
        ON CONFLICT (machine, submission, kind) DO UPDATE SET as_of = excluded.as_of;
        PERFORM wake(tree.machine, 'duties');
    END IF;
    WITH gone AS (DELETE FROM events WHERE submission = wanted RETURNING pos) SELECT max(pos) INTO last_pos FROM gone;
    DELETE FROM runs WHERE submission = wanted;
    DELETE FROM watches WHERE submission = wanted;
    UPDATE submissions SET state = 'pruned', spec = NULL, origin = NULL, pushed = NULL, landed = NULL,
                           pushed_turns = turns
    WHERE id = wanted;
    UPDATE fleet SET pruned_through = greatest(pruned_through, last_pos);
    PERFORM record(NULL, batch);
    RETURN true;
END $$;

-- Makes a machine's role, with the SCRAM verifier of its password, and returns the role's name.
CREATE OR REPLACE FUNCTION invite(machine text, verifier text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    prefix text := (SELECT role_prefix FROM fleet);
    login name := prefix || '_m_' || machine;
BEGIN
    INSERT INTO machines (name, role, state) VALUES (machine, login, 'invited')
    ON CONFLICT (name) DO UPDATE SET state = 'invited' WHERE machines.state IN ('invited', 'removed');
    IF NOT FOUND THEN
        RAISE 'the fleet has a machine called % already', machine USING ERRCODE = 'LV001',
            HINT = format('choose another name, or run `lev fleet remove %s` first', machine);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = login) THEN
        EXECUTE format('CREATE ROLE %I IN ROLE %I', login, prefix || '_machines');
    END IF;
    EXECUTE format('ALTER ROLE %I LOGIN PASSWORD %L', login, verifier);
    RETURN login;
END $$;

CREATE OR REPLACE FUNCTION remove(wanted text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = lev, pg_temp AS $$
DECLARE
    login name;
    unfinished text;
BEGIN
    UPDATE machines SET state = 'removed', has_reported = true WHERE name = wanted RETURNING role INTO STRICT login;
    PERFORM FROM fleet FOR UPDATE;
    UPDATE submissions SET state = 'queued', machine = NULL WHERE machine = wanted AND state = 'claimed';
    SELECT id INTO unfinished FROM submissions
    WHERE machine = wanted AND (state = 'started' OR turns > pushed_turns) ORDER BY n LIMIT 1;
    IF FOUND THEN
        RAISE '% still has runs that are unfinished or not pushed, such as %', wanted, unfinished
        USING ERRCODE = 'LV001', HINT = format(
            '`lev fleet drain %s` moves them; if it is gone, use `lev retry RUN` or `lev cancel --force RUN`', wanted
        );
    END IF;
    DELETE FROM chores WHERE machine = wanted;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = login) THEN
        EXECUTE format('DROP ROLE %I', login);
    END IF;
    PERFORM release_held();
END $$;
