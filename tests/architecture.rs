//! Holds the crates to their table of dependencies, and the daemon to its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

/// What each crate may depend on. It may also name whatever those crates may depend on.
const CRATES: &[(&str, &[&str])] = &[
    ("protocol", &[]),
    ("blueprint", &["protocol"]),
    ("core", &["protocol", "blueprint"]),
    ("store", &["core"]),
    ("models", &["core"]),
    ("process", &["protocol"]),
    ("tools", &["core", "process"]),
    ("delegate", &["core", "process"]),
    ("config", &["core", "models", "delegate", "tools"]),
    ("restore", &["protocol"]),
    ("socket", &["protocol"]),
    ("daemon", &["config", "store", "restore", "socket"]),
    ("client", &["protocol"]),
    ("acp", &["client"]),
    ("dash", &["client"]),
    ("listener", &["protocol"]),
    ("http", &["client", "listener", "blueprint"]),
    ("web", &["client", "listener"]),
    ("fleet", &["client", "socket", "tools"]),
];

/// The daemon's layers. Each may import only from itself and from those after it.
const LAYERS: [&str; 5] = ["server", "runtime", "spawn", "execute", "services"];
/// The most files of the daemon that may all reach each other through their imports.
const MAX_CIRCLE: usize = 8;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(folder) {
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn allowed_dependencies(name: &str) -> BTreeSet<&'static str> {
    let Some((_, direct)) = CRATES.iter().find(|(known, _)| *known == name) else {
        panic!("lev-{name} is not in the table of dependencies");
    };
    let mut allowed = BTreeSet::new();
    for dependency in *direct {
        allowed.insert(*dependency);
        allowed.extend(allowed_dependencies(dependency));
    }
    allowed
}

/// The crates of lev that a manifest depends on, on any platform. Those for tests do not count.
fn own_dependencies(manifest: &toml::Value) -> Vec<&str> {
    let mut sections = vec![manifest];
    if let Some(targets) = manifest.get("target").and_then(toml::Value::as_table) {
        sections.extend(targets.values());
    }
    let mut names = Vec::new();
    for section in sections {
        for kind in ["dependencies", "build-dependencies"] {
            if let Some(table) = section.get(kind).and_then(toml::Value::as_table) {
                for (key, dependency) in table {
                    let package = dependency.get("package").and_then(toml::Value::as_str).unwrap_or(key);
                    names.extend(package.strip_prefix("lev-"));
                }
            }
        }
    }
    names
}

#[test]
fn each_crate_depends_only_on_what_the_table_allows() {
    let mut faults = Vec::new();
    for folder in entries(&root().join("crates")) {
        let Ok(text) = std::fs::read_to_string(folder.join("Cargo.toml")) else { continue };
        let manifest: toml::Value = toml::from_str(&text).unwrap();
        let name = manifest["package"]["name"].as_str().unwrap().strip_prefix("lev-").unwrap();
        let allowed = allowed_dependencies(name);
        for dependency in own_dependencies(&manifest) {
            if !allowed.contains(dependency) {
                faults.push(format!("lev-{name} depends on lev-{dependency}"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_adapters_of_other_agents_compile_no_script_engine_mcp_client_or_schema_checker() {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--package", "lev-delegate", "--edges", "normal,build", "--prefix", "none"])
        .current_dir(root())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let tree = String::from_utf8(output.stdout).unwrap();
    let packages: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(packages.contains("lev-core"), "{tree}");
    for unwanted in ["rhai", "rmcp", "jsonschema"] {
        assert!(!packages.contains(unwanted), "lev-delegate compiles {unwanted}");
    }
}

/// A module's path inside the daemon, such as `["runtime", "driver"]`.
type Module = Vec<String>;

/// The source of each file in the daemon's layers.
fn daemon_modules() -> BTreeMap<Module, String> {
    let source = root().join("crates/lev-daemon/src");
    let mut modules = BTreeMap::new();
    for path in source_files(&source) {
        if path != source.join("lib.rs") {
            let relative = path.strip_prefix(&source).unwrap().with_extension("");
            let module = relative.iter().map(|part| part.to_str().unwrap().to_owned()).collect();
            modules.insert(module, std::fs::read_to_string(&path).unwrap());
        }
    }
    modules
}

/// Splits code into names and single marks. Lines of comments and the file's tests are left out.
fn tokens(source: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    let mut is_in_tests = false;
    for line in source.lines() {
        if is_in_tests || line.starts_with("mod tests {") {
            is_in_tests = line != "}";
            continue;
        }
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next()
            && !rest.starts_with("//")
        {
            let end = if is_name(first) { rest.find(|c| !is_name(c)).unwrap_or(rest.len()) } else { first.len_utf8() };
            tokens.push(&rest[..end]);
            rest = rest[end..].trim_start();
        }
    }
    tokens
}

/// Reads a path such as `super::a::{b, c::d}` from the start of `tokens`, and adds each whole path in it to `found`.
/// Returns the tokens that follow it.
fn read_path<'a>(mut path: Module, mut tokens: &'a [&'a str], found: &mut Vec<Module>) -> &'a [&'a str] {
    if let ["{", inside @ ..] = tokens {
        tokens = inside;
        loop {
            match tokens {
                ["}", rest @ ..] => return rest,
                [",", rest @ ..] | ["as", _, rest @ ..] => tokens = rest,
                _ => tokens = read_path(path.clone(), tokens, found),
            }
        }
    }
    match tokens[0] {
        "crate" => path.clear(),
        "super" => path.truncate(path.len() - 1),
        "self" => {}
        name => path.push(name.to_owned()),
    }
    if let [_, ":", ":", rest @ ..] = tokens {
        return read_path(path, rest, found);
    }
    found.push(path);
    &tokens[1..]
}

/// The paths that a file names through `crate::` or `super::`, and the modules that it declares.
fn named_paths(module: &Module, source: &str) -> Vec<Module> {
    let tokens = tokens(source);
    let mut rest = &tokens[..];
    let mut found = Vec::new();
    loop {
        rest = match rest {
            [] => return found,
            ["crate" | "super", ":", ":", ..] => read_path(module.clone(), rest, &mut found),
            ["mod", _, ";", ..] => read_path(module.clone(), &rest[1..], &mut found),
            [_, after @ ..] => after,
        };
    }
}

/// For each file of the daemon, the files that it imports.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = daemon_modules();
    let mut imports = BTreeMap::new();
    for (module, source) in &modules {
        let mut imported = BTreeSet::new();
        for mut path in named_paths(module, source) {
            while !modules.contains_key(&path) {
                assert!(path.pop().is_some(), "{} imports from lib.rs, which is in no layer", module.join("/"));
            }
            imported.insert(path);
        }
        imports.insert(module.clone(), imported);
    }
    imports
}

fn layer_of(module: &Module) -> usize {
    let layer = LAYERS.iter().position(|layer| *layer == module[0]);
    layer.unwrap_or_else(|| panic!("{} is in none of the daemon's layers", module.join("/")))
}

#[test]
fn imports_are_found_however_they_are_written() {
    let source = "
        mod child;
        // use crate::comment;
        use super::{Item, sibling::{self, Other as _}};
        pub(crate) fn f() { crate::far::away(super::super::X) }";
    let found: Vec<_> = named_paths(&vec!["a".into(), "b".into()], source).iter().map(|path| path.join("/")).collect();
    assert_eq!(found, ["a/b/child", "a/Item", "a/sibling", "a/sibling/Other", "far/away", "X"]);
}

#[test]
fn no_layer_of_the_daemon_imports_from_one_above_it() {
    let mut faults = Vec::new();
    for (module, imported) in imports() {
        let layer = layer_of(&module);
        for other in imported.iter().filter(|other| layer_of(other) < layer) {
            faults.push(format!("{} imports {}", module.join("/"), other.join("/")));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn only_the_server_and_the_runtime_name_the_world() {
    let mut faults = Vec::new();
    for (module, source) in daemon_modules() {
        let may_name_it = ["server", "runtime"].contains(&module[0].as_str());
        if !may_name_it && source.split(|c: char| !c.is_alphanumeric()).any(|word| word == "World") {
            faults.push(module.join("/"));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_runtime_names_no_stored_event() {
    let mut faults = Vec::new();
    for (module, source) in daemon_modules() {
        if module[0] == "runtime" && tokens(&source).iter().any(|token| ["Event", "ExternalEvent"].contains(token)) {
            faults.push(module.join("/"));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn no_front_end_names_a_delta() {
    let folders = ["bin/lev", "crates/lev-acp/src", "crates/lev-dash/src", "crates/lev-http/src", "crates/lev-web/src"];
    let mut faults = Vec::new();
    for path in folders.iter().flat_map(|folder| source_files(&root().join(folder))) {
        let is_test = path.strip_prefix(root()).unwrap().with_extension("").iter().any(|part| part == "tests");
        let source = std::fs::read_to_string(&path).unwrap();
        if !is_test && tokens(&source).iter().any(|token| ["TextDelta", "ThinkingDelta"].contains(token)) {
            faults.push(path.display().to_string());
        }
    }
    assert_eq!(faults, [""; 0]);
}

/// The files that `start` reaches through imports, and itself.
fn reached_from<'a>(imports: &'a BTreeMap<Module, BTreeSet<Module>>, start: &'a Module) -> BTreeSet<&'a Module> {
    let mut reached = BTreeSet::new();
    let mut waiting = vec![start];
    while let Some(module) = waiting.pop() {
        if reached.insert(module) {
            waiting.extend(&imports[module]);
        }
    }
    reached
}

#[test]
fn no_import_circle_in_the_daemon_is_large() {
    let imports = imports();
    let reached: BTreeMap<_, _> = imports.keys().map(|module| (module, reached_from(&imports, module))).collect();
    for (module, others) in &reached {
        let circle: Vec<_> = others.iter().filter(|other| reached[**other].contains(module)).collect();
        assert!(circle.len() <= MAX_CIRCLE, "these {} files import each other: {circle:?}", circle.len());
    }
}
