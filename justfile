# List the recipes
default:
    @just --list

# Watch an agent fix a failing test
demo:
    cargo run -- demo

# Run the tests, or those whose names hold FILTER
test filter="":
    cargo test --workspace -- {{ quote(filter) }}

# Test against real ACP, chat, A2A and AG-UI clients, real MCP servers, the providers' SDK types, real agent CLIs, systemd and Chromium
interop:
    interop/run
    interop/http/run
    interop/providers/run
    interop/agents/run
    interop/web/run

# Test fleets, or only as FILTER says, on a real PostgreSQL, which is installed if need be
fleet filter="fleet::":
    LEV_POSTGRES="$(scripts/postgres)" cargo test --workspace --test end_to_end -- --ignored --skip soak {{ quote(filter) }}

# Drive the real Zed through edits, approvals and a loaded thread
zed *arguments:
    interop/zed/run {{ arguments }}

# Run the fault tests, the long ones included. LEV_SEED seeds them
soak:
    cargo test --workspace --no-run
    unshare --map-root-user --mount cargo test --workspace --test end_to_end -- --include-ignored --nocapture faults:: crashes::
    LEV_POSTGRES="$(scripts/postgres)" cargo test --workspace --test end_to_end -- --ignored --nocapture fleet::chaos

# Fuzz lev's own parsers, or those named, for FUZZ_SECONDS each
fuzz *parsers:
    fuzz/run {{ parsers }}

# Measure a `dist` build, in every case or in those named
bench *cases:
    cargo build --profile dist --locked
    bench/run.py "${CARGO_TARGET_DIR:-target}/dist/lev" {{ cases }}

# Build a release archive for this system
dist:
    scripts/dist

# Format the code
fmt:
    cargo fmt --all

# Run clippy on all code, with warnings denied
lint:
    cargo clippy --workspace --all-targets -- -D warnings

# Run everything that CI runs
ci:
    .ci/run

# Install `lev`
install:
    cargo install --path . --locked
