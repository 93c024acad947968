//! With `debug = "line-tables-only"`, rustc names an inlined function by its last word alone, so
//! every `new` would be one function, and a library's would pass for the user's own.

/// Such a name with the module that its file stands for: `csv::reader::read` for `read<File>` in
/// `csv-1.3.0/src/reader.rs`. Other names are left as they are.
pub(super) fn qualify(name: &str, file: &str) -> String {
    let mangled = rustc_demangle::try_demangle(name).is_ok();
    let Some(path) = file.strip_suffix(".rs").filter(|_| !mangled && !name.is_empty()) else {
        return name.into();
    };
    let (package, modules) = match path.rsplit_once("/src/") {
        Some((_, inside)) if inside.starts_with("bin/") => ("", &inside["bin/".len()..]),
        Some((package, inside)) => (package.rsplit('/').next().unwrap_or_default(), inside),
        None => ("", path.rsplit('/').next().unwrap_or_default()),
    };
    let is_version =
        |rest: &str| rest.split_once('.').is_some_and(|(major, _)| major.parse::<u32>().is_ok());
    let version = package.match_indices('-').find(|&(at, _)| is_version(&package[at + 1..]));
    let package = &package[..version.map_or(package.len(), |(at, _)| at)];
    let modules = modules.split('/').filter(|part| !matches!(*part, "lib" | "main" | "mod"));
    let function = name.split('<').next().filter(|word| !word.is_empty()).unwrap_or(name);
    let parts: Vec<_> = std::iter::once(package)
        .chain(modules)
        .chain([function])
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("::").replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::qualify;

    #[test]
    fn a_bare_rust_name_gets_its_files_module() {
        for (name, file, full) in [
            (
                "read<std::fs::File>",
                "/c/src/x/csv-core-0.1.2-rc.1/src/reader.rs",
                "csv_core::reader::read",
            ),
            ("ptr<u8>", "/rustc/1f/library/alloc/src/raw_vec/mod.rs", "alloc::raw_vec::ptr"),
            ("{closure#0}", "/app-2/src/main.rs", "app_2::{closure#0}"),
            ("run", "/app/src/bin/demo/worker.rs", "demo::worker::run"),
            ("run", "/app/examples/demo.rs", "demo::run"),
            ("_RNvCs1234_3app5parse", "/app/src/lib.rs", "_RNvCs1234_3app5parse"),
            ("inner", "/app/src/app.c", "inner"),
            ("", "/app/src/lib.rs", ""),
        ] {
            assert_eq!(qualify(name, file), full);
        }
    }
}
