-- Version 1 of the tables. A released version never changes; the next one gets a file of its own.
--
-- Every bytea is sealed with the fleet's key, or is a digest under it.

CREATE TABLE fleet (
    id             text NOT NULL,            -- names the order of `events`, so a restore changes it
    version        integer NOT NULL,
    key_check      bytea NOT NULL,
    role_prefix    text NOT NULL,
    lease          interval NOT NULL,
    history        text,                     -- what history() gave when the tables were last seen
    head           bigint NOT NULL DEFAULT 0, -- the last position given out
    pruned_through bigint NOT NULL DEFAULT 0
);

-- Its one row is never written again, so its xmin changes only when a dump is restored.
CREATE TABLE birth (at timestamptz NOT NULL);
INSERT INTO birth VALUES (now());

CREATE TABLE machines (
    name         text PRIMARY KEY,
    role         name NOT NULL UNIQUE,
    state        text NOT NULL CHECK (state IN ('invited', 'active', 'draining', 'removed')),
    store        text,                       -- its daemon's journal
    acked        bigint NOT NULL DEFAULT 0,  -- the last event of that journal that has been relayed
    session      bigint NOT NULL DEFAULT 0,  -- counts the starts of its `lev join`
    has_reported boolean NOT NULL DEFAULT true, -- false from a restore until it has said which runs it has
    may_take_over boolean NOT NULL DEFAULT false, -- its next report is believed even of runs that others have started
    pools        text[] NOT NULL DEFAULT '{}',
    capacity     integer NOT NULL DEFAULT 0,
    release      text,
    seen_at      timestamptz,
    lag_ms       bigint NOT NULL DEFAULT 0
);

-- One for each tree of runs. It has the id of the root.
CREATE TABLE submissions (
    id           text COLLATE "C" PRIMARY KEY,
    n            bigint GENERATED ALWAYS AS IDENTITY,
    key          bytea NOT NULL UNIQUE,
    fingerprint  bytea NOT NULL,
    pool         text NOT NULL,
    spec         bytea,
    origin       bytea,
    has_repo     boolean NOT NULL,
    state        text NOT NULL DEFAULT 'queued'
                 CHECK (state IN ('queued', 'claimed', 'started', 'ended', 'abandoned', 'pruned')),
    queued_at    timestamptz NOT NULL DEFAULT now(),
    machine      text REFERENCES machines,
    epoch        integer NOT NULL DEFAULT 0,
    lease_until  timestamptz,                 -- of its claim, or while it is queued of `declined_by`
    declined_by  text[] NOT NULL DEFAULT '{}',
    is_held      boolean NOT NULL DEFAULT false, -- a machine that has not reported since a restore may have it
    is_spawned   boolean NOT NULL DEFAULT false, -- its machine's daemon is known to have it
    moves        integer NOT NULL DEFAULT 0,
    turns        integer NOT NULL DEFAULT 0,  -- how often its files have come to rest
    pushed_turns integer NOT NULL DEFAULT 0,
    pushed       bytea,
    landed       bytea
);
CREATE INDEX queue ON submissions (pool, n) WHERE state IN ('queued', 'claimed');
CREATE INDEX at_work ON submissions (machine) WHERE state IN ('claimed', 'started');
CREATE INDEX held ON submissions (id) WHERE is_held;
CREATE INDEX to_push ON submissions (machine) WHERE turns > pushed_turns;

CREATE TABLE runs (
    id           text COLLATE "C" PRIMARY KEY,
    n            bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    tail         text COLLATE "C" GENERATED ALWAYS AS (right(id, 12)) STORED,
    submission   text COLLATE "C" NOT NULL REFERENCES submissions,
    parent       text COLLATE "C",
    state        text NOT NULL CHECK (state IN ('working', 'parked', 'moving', 'finished', 'deleted')),
    active_until bigint NOT NULL,            -- when it ended, in Unix seconds, or the largest number until then
    is_arriving  boolean NOT NULL DEFAULT false, -- its next machine's journal begins with what is here already
    summary      bytea,
    task         bytea,
    output       bytea
);
CREATE INDEX runs_by_tail ON runs (tail);
CREATE INDEX runs_by_submission ON runs (submission);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_activity ON runs (active_until);

CREATE TABLE requests (
    id   text COLLATE "C" PRIMARY KEY,
    n    bigint GENERATED ALWAYS AS IDENTITY,
    run  text COLLATE "C" NOT NULL REFERENCES runs ON DELETE CASCADE,
    body bytea                               -- null once it is settled
);
CREATE INDEX requests_by_run ON requests (run);
CREATE INDEX open_requests ON requests (n) WHERE body IS NOT NULL;

CREATE TABLE events (
    pos        bigint PRIMARY KEY,
    source     text NOT NULL,                -- a machine's journal, or a random name for what the fleet says itself
    seq        bigint NOT NULL,
    machine    text,
    submission text COLLATE "C" NOT NULL,
    run        text COLLATE "C" NOT NULL,
    body       bytea NOT NULL,
    UNIQUE (source, seq)
);
CREATE INDEX events_by_submission ON events (submission, pos);

CREATE TABLE orders (
    id         text PRIMARY KEY,
    machine    text NOT NULL,
    body       bytea NOT NULL,
    expires_at timestamptz NOT NULL,
    is_taken   boolean NOT NULL DEFAULT false,
    reply      bytea
);

-- What a machine must do about a tree that is no longer its own, however long it stays away.
CREATE TABLE chores (
    machine    text NOT NULL REFERENCES machines,
    submission text COLLATE "C" NOT NULL REFERENCES submissions,
    kind       text NOT NULL CHECK (kind IN ('cancel', 'erase')),
    as_of      bigint NOT NULL DEFAULT 0,    -- for `erase`: a run that has worked since this second stays
    PRIMARY KEY (machine, submission, kind)
);

CREATE TABLE moves (
    submission text COLLATE "C" PRIMARY KEY REFERENCES submissions,
    journal    bytea NOT NULL
);

-- The trees whose text someone is watching as it is written.
CREATE UNLOGGED TABLE watches (
    submission text COLLATE "C" PRIMARY KEY,
    generation bigint NOT NULL,              -- changes with each new watcher
    until      timestamptz NOT NULL
);

CREATE TABLE spending (
    day         text NOT NULL,
    digest      bytea NOT NULL,
    label       bytea NOT NULL,              -- the model, the agent and the project
    calls       bigint NOT NULL,
    unpriced    bigint NOT NULL,
    prompt      float8 NOT NULL,
    completion  float8 NOT NULL,
    cached      float8 NOT NULL,
    cache_write float8 NOT NULL,
    cost_usd    float8 NOT NULL,
    PRIMARY KEY (day, digest)
);
