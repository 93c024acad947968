//! Joins the page's modules and style into one document that loads nothing.

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

macro_rules! sources {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("web/", $name)))),*] };
}

/// Each comes after those that it imports.
const MODULES: &[(&str, &str)] = sources! {
    "format.js" "dom.js" "palette.js" "summary.js" "state.js" "selection.js" "groups.js"
    "calls.js" "ask.js"
    "popups.js" "time-axis.js" "series.js" "table.js" "frame-menu.js" "flame.js" "toolbar.js"
    "overview.js" "lanes.js" "routes.js" "wakers.js" "flame-view.js" "findings-view.js"
    "functions-view.js" "contexts-view.js" "waits-view.js" "threads-view.js" "timeline.js"
    "processes-view.js" "compare-view.js" "request-tree.js" "requests-view.js"
    "source.js" "main.js"
};
const STYLES: &[(&str, &str)] = sources! { "theme.css" "layout.css" "views.css" };

/// Gives each module a scope of its own within one script, since a file cannot import from itself.
/// Modules keep to `import { a } from "./b.js"`, and `export` before a function, class or constant.
fn script() -> String {
    let import = Regex::new(r#"(?m)^import (\{[^}]*\}) from "\./([^"]+)";"#).expect("valid");
    let export = Regex::new(r"(?m)^export ((?:async )?(?:function|class|const) (\w+))");
    let export = export.expect("valid");
    let mut script = String::from("\nconst modules = {};\n");
    for (name, source) in MODULES {
        let names = export.captures_iter(source).map(|found| found[2].to_owned());
        let names = names.collect::<Vec<_>>().join(", ");
        let body = import.replace_all(source, r#"const $1 = modules["$2"];"#);
        let body = export.replace_all(&body, "$1");
        script +=
            &format!("modules[\"{name}\"] = (() => {{\n{body}return {{ {names} }};\n}})();\n");
    }
    script
}

/// The page. Without a summary in it, it asks the server that it came from.
pub(super) fn html(summary: Option<&[u8]>) -> String {
    // A browser hashes the text after it has turned a checkout's CRLF into LF.
    let script = script().replace('\r', "");
    let style = STYLES.iter().map(|(_, text)| *text).collect::<String>().replace('\r', "");
    let hash = |text: &str| BASE64_STANDARD.encode(hmac_sha256::Hash::hash(text.as_bytes()));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
         connect-src '{}'; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'",
        hash(&script),
        hash(&style),
        if summary.is_some() { "none" } else { "self" },
    );
    // In base 64, no name or context can be taken for markup.
    let summary = BASE64_STANDARD.encode(summary.unwrap_or_default());
    format!(
        include_str!("web/page.html"),
        policy = policy,
        style = style,
        summary = summary,
        script = script
    )
}
