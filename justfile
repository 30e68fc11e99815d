# List the recipes
default:
    @just --list

# Watch an agent fix a failing test
demo:
    cargo run --release -- demo

# Run the tests, or those whose names hold FILTER
test filter="":
    cargo test --workspace -- {{ quote(filter) }}

# Test against real ACP, chat, A2A and AG-UI clients, a real MCP server and real agent CLIs
interop:
    interop/run
    interop/http/run
    interop/agents/run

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
