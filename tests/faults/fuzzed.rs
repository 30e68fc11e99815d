//! The fuzzer's seeds, and each input with which it has found a fault.

#[path = "../../fuzz/checks.rs"]
mod checks;

#[test]
fn every_kept_input_passes_its_parsers_check() {
    for (parser, check) in checks::CHECKS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(parser);
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        }
    }
}
