//! Replays the fuzz targets' seeds and findings, with no need of a nightly compiler.

#[path = "../../../fuzz/src/lib.rs"]
mod targets;

fn replay(name: &str, target: fn(&[u8])) {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(name);
    let seeds: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!seeds.is_empty());
    crate::support::each(seeds).for_each(|seed| target(&std::fs::read(seed).unwrap()));
}

macro_rules! replays {
    ($($target:ident),*) => {
        $(#[test]
        fn $target() {
            replay(stringify!($target), targets::$target);
        })*
    };
}

replays!(engine, entry, frames, names, schema, schema_file, views);
