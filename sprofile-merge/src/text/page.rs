//! Text for a terminal. Everything that goes on a page is escaped here.

use crate::human;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How text stands out, where there is colour. It never carries meaning alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Alert,
    Good,
}

/// A report being laid out.
pub(crate) struct Page {
    text: String,
    /// `None` where names need not be shortened, as in a pipe.
    pub(super) width: Option<usize>,
    colour: bool,
}

impl Page {
    pub fn new(width: Option<usize>, colour: bool) -> Self {
        Self { text: String::new(), width: width.map(|width| width.max(40)), colour }
    }

    /// Whether a table with several columns of names would crush them.
    pub fn is_narrow(&self) -> bool {
        self.width.is_some_and(|width| width < 150)
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Adds text that is already escaped and fitted.
    pub(super) fn put(&mut self, tone: Tone, line: &str) {
        let code = match tone {
            _ if !self.colour => None,
            Tone::Plain => None,
            Tone::Strong => Some("1"),
            Tone::Faint => Some("2"),
            Tone::Alert => Some("31"),
            Tone::Good => Some("34"),
        };
        let line = line.trim_end();
        self.text +=
            &code.map_or(format!("{line}\n"), |code| format!("\x1b[{code}m{line}\x1b[0m\n"));
    }

    /// An empty line, unless the page is empty or has just had one.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.prose(Tone::Strong, text);
    }

    /// A sentence, wrapped at spaces.
    pub fn prose(&mut self, tone: Tone, text: &str) {
        self.item(tone, "", text);
    }

    /// The same, hanging from a bullet.
    pub fn item(&mut self, tone: Tone, bullet: &str, text: &str) {
        let room = self.width.map_or(usize::MAX, |width| width - bullet.width());
        let (mut line, mut empty) = (String::from(bullet), true);
        for word in human::escape(text).split(' ') {
            let word = fit(word, room);
            if !empty && line.width() - bullet.width() + 1 + word.width() > room {
                self.put(tone, &line);
                (line, empty) = (" ".repeat(bullet.width()), true);
            }
            line.extend([if empty { "" } else { " " }, &word]);
            empty = false;
        }
        self.put(tone, &line);
    }

    /// Says that a list goes on, if it does.
    pub fn more(&mut self, omitted: usize, noun: &str) {
        if omitted > 0 {
            let rest = human::count(omitted as u64, &format!("more {noun}"));
            self.prose(Tone::Faint, &format!("and {rest}; --top N shows more"));
        }
    }

    pub fn caveats(&mut self, caveats: &[String]) {
        if !caveats.is_empty() {
            self.gap();
        }
        caveats.iter().for_each(|caveat| self.item(Tone::Plain, "Note: ", caveat));
    }

    /// A name on a line of its own, shortened if need be.
    pub fn name(&mut self, tone: Tone, indent: &str, name: &str) {
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent.width()));
        self.put(tone, &format!("{indent}{}", fit(&human::escape(name), room)));
    }
}

/// Shortens text to `room` columns: first its type arguments, and then its middle.
pub(super) fn fit(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let text = without_type_arguments(text);
    if text.width() <= room {
        return text;
    }
    let take = |chars: &mut dyn Iterator<Item = char>, mut left: usize| {
        let fits = |c: &char| left.checked_sub(c.width().unwrap_or(0)).map(|l| left = l).is_some();
        chars.take_while(fits).collect::<Vec<_>>()
    };
    // The end of a path or a function's name says the most.
    if let (Some((head, _)), Some((_, name))) = (text.split_once("::"), text.rsplit_once("::"))
        && !text.contains(['<', '{'])
        && head.width() + name.width() + 5 <= room
    {
        return format!("{head}::…::{name}");
    }
    let indent = text.len() - text.trim_start().len();
    let head = ((room.saturating_sub(indent)) / 3 + indent).min(room.saturating_sub(1));
    let tail = take(&mut text.chars().rev(), room.saturating_sub(head + 1));
    take(&mut text.chars(), head).into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

fn without_type_arguments(text: &str) -> String {
    let (mut short, mut depth, mut previous) = (String::new(), 0, ' ');
    for c in text.chars() {
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if previous.is_alphanumeric() || previous == ':' && !short.is_empty() => depth = 1,
            '>' if depth == 1 && previous != '-' => (depth, short) = (0, short + "<…>"),
            '>' if depth > 1 && previous != '-' => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
        previous = c;
    }
    if depth == 0 { short } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_type_arguments_and_then_their_middle() {
        let name = "<app::Map<K, fn() -> V> as app::Store>::get";
        assert_eq!(fit(name, 43), name);
        assert_eq!(fit(name, 42), "<app::Map<…> as app::Store>::get");
        assert_eq!(fit(name, 16), "<app:…tore>::get");
        assert_eq!(fit("app::store::index::get", 16), "app::…::get");
        assert_eq!(fit("日本語のファイル名.csv", 12), "日本…名.csv");
    }
}
