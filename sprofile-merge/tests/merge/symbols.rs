//! Lines, inlined calls and names, from programs that the C compiler builds here.
#![cfg(target_os = "linux")]

use crate::support::{Folder, Log, MS, RUNNING, assert_has, lines};
use sprofile_format::{Frame, Module, StackId};
use sprofile_merge::{Keep, Logs, Query};
use std::process::Command;

/// It prints an address that lies in `inner`, inlined into `outer`.
const SOURCE: &str = r#"#include <stdio.h>
__attribute__((noinline)) void show(void) { printf("%lu", (long)__builtin_return_address(0) - 1); }
static inline __attribute__((always_inline)) void inner(void) { show(); }
__attribute__((noinline)) void outer(void) { inner(); }
int main(void) { outer(); return 0; }
"#;
const ID: [u8; 8] = [0xab, 0xcd, 1, 2, 3, 4, 5, 6];

fn shell(folder: &Folder, script: &str) -> String {
    let prelude = "build() { cc -no-pie -Wl,--build-id=0xabcd010203040506 app.c \"$@\"; }";
    let script = format!("set -e; {prelude}; {script}");
    let output =
        Command::new("sh").args(["-c", &script]).current_dir(folder.path("")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A log of one sample in `./app`, which `build` makes. Also gives the name that the frame has
/// when nothing is known about it.
pub fn recorded(build: &str, name: &str, build_id: &[u8]) -> (Folder, String) {
    let folder = Folder::with(&[("app.c", SOURCE.as_bytes())]);
    let address = shell(&folder, &format!("mkdir syms; {build}; ./app")).parse().unwrap();
    let (mut log, mut module, mut frame) =
        (Log::new("api", 1), Module::default(), Frame::default());
    module.path = folder.path("app").to_str().unwrap().as_bytes().into();
    (module.build_id, module.end, module.stripped) = (build_id.into(), 1 << 30, name.is_empty());
    frame.function = log.writer.string(name).unwrap();
    (frame.module, frame.address) = (log.writer.module(&module).unwrap(), address);
    let (mut sample, frame) = (log.sample("x", RUNNING), log.writer.frame(frame).unwrap());
    (sample.stack, sample.cpu_ns) = (log.writer.stack(StackId::NONE, frame).unwrap(), 10 * MS);
    log.writer.sample(&sample).unwrap();
    std::fs::write(folder.path("a.sprof"), log.pass(10).exit()).unwrap();
    (folder, format!("app+{address:#x}"))
}

fn places(folder: &Folder, log: &str, symbols: Option<&str>) -> Vec<String> {
    let mut query = Query::default();
    if let Some(place) = symbols {
        query.find_symbols([folder.path(place)]);
    }
    let profile = query.profile(&Logs::open([folder.path(log)]).unwrap(), Keep::STACK).unwrap();
    let place = |f: &sprofile_merge::Frame| {
        format!("{} {}:{} {:?}", f.function, f.file.rsplit('/').next().unwrap(), f.line, f.kind)
    };
    profile.catalog.frames(profile.rows[0].stack).map(place).collect()
}

const FULL: [&str; 2] = ["inner app.c:3 Inlined", "outer app.c:4 Native"];

#[test]
fn debug_information_is_found_wherever_it_is_kept() {
    for build in [
        "build -g -o app",
        "build -g -gz -o app",
        "build -g -gsplit-dwarf -o app",
        "build -s -o app; build -g -o app.debug",
        "build -s -o app; build -g -o syms/app",
        "build -s -o app; mkdir -p syms/a/b; build -g -o syms/a/b/renamed; ln -s .. syms/loop",
        "build -s -o app; mkdir -p syms/.build-id/ab; build -g -o syms/.build-id/ab/cd010203040506.debug",
        "build -g -o app; mkdir .debug; objcopy --only-keep-debug app .debug/x.dbg; \
         objcopy --strip-all --add-gnu-debuglink=.debug/x.dbg app",
    ] {
        let (folder, _) = recorded(build, "", &ID);
        assert_eq!(places(&folder, "a.sprof", Some("syms")), FULL, "{build}");
    }
}

#[test]
fn a_symbol_table_alone_names_stripped_code() {
    let (folder, unnamed) = recorded("build -s -o app; build -o syms/app", "", &ID);
    assert_eq!(folder.folded("a.sprof"), lines([(&unnamed, 10)]));
    assert_eq!(folder.folded("a.sprof --symbols syms"), lines([("outer", 10)]));
}

#[test]
fn a_recorded_name_stays_and_filters_see_inlined_calls() {
    let (folder, _) = recorded("build -g -o app", "alias", &ID);
    assert_eq!(folder.folded("a.sprof --include inner"), lines([("alias;inner", 10)]));
    assert_eq!(folder.folded("a.sprof --no-symbols"), lines([("alias", 10)]));
}

#[test]
fn another_build_is_refused_with_a_note() {
    let build = "build -g -o app; cp app app.debug; cp app syms/app";
    for (id, note) in
        [(&[7; 8][..], "is not the build that was recorded"), (&[], "has no build id")]
    {
        let (folder, unnamed) = recorded(build, "", id);
        let ran = folder.run("--format folded a.sprof --symbols syms");
        assert_eq!(ran.out, format!("{unnamed} 10000\n"));
        assert_has(&ran.err, &[note]);
    }
}

#[test]
fn what_is_no_binary_is_passed_over() {
    let (folder, unnamed) = recorded("build -g -o app", "", &ID);
    shell(
        &folder,
        "head -c 3000 app > syms/app; echo text > app.debug; rm app; mkfifo app syms/pipe",
    );
    let ran = folder.run("--format folded a.sprof --symbols syms --symbols typo");
    assert_eq!(ran.out, format!("{unnamed} 10000\n"));
    assert_has(&ran.err, &["typo: no such file or folder"]);
}

#[test]
fn a_merged_log_keeps_what_was_resolved() {
    let (folder, _) = recorded("build -g -o app", "", &ID);
    folder.out("a.sprof -o all.sprof");
    folder.out("all.sprof -o again.sprof");
    shell(&folder, "rm app; cmp all.sprof again.sprof");
    assert_eq!(places(&folder, "all.sprof", None), FULL);
    assert_eq!(folder.folded("a.sprof all.sprof"), lines([("outer;inner", 10)]));
}
