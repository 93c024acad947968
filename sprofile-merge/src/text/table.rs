//! Columns that fit the page.

use super::page::{Page, Tone, fit};
use crate::human;
use unicode_width::UnicodeWidthStr;

const GAP: &str = "  ";
/// No name is shortened to less.
const LEAST: usize = 12;

/// A table. A title that starts with `<` heads text, which is set to the left and may be
/// shortened; the other columns hold figures. A column with no content is left out.
pub(crate) struct Table {
    titles: Vec<String>,
    rows: Vec<(Tone, Vec<String>)>,
    /// Lines that run across the columns, each with how many rows come before it.
    details: Vec<(usize, String)>,
}

impl Table {
    pub fn new(titles: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            titles: titles.into_iter().map(Into::into).collect(),
            rows: Vec::new(),
            details: Vec::new(),
        }
    }

    pub fn row(&mut self, tone: Tone, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<String> = cells.into_iter().map(|c| human::escape(&c).into()).collect();
        cells.resize(self.titles.len(), String::new());
        self.rows.push((tone, cells));
    }

    /// Adds a line under the last row, for what would not fit beside it.
    pub fn detail(&mut self, text: String) {
        self.details.push((self.rows.len(), text));
    }

    pub fn render(mut self, page: &mut Page) {
        let is_text: Vec<_> = self.titles.iter().map(|title| title.starts_with('<')).collect();
        let mut used: Vec<_> = (0..self.titles.len())
            .filter(|&column| self.rows.iter().any(|(_, cells)| !cells[column].is_empty()))
            .collect();
        if used.is_empty() {
            return;
        }
        let titles = self.titles.iter().map(|t| human::escape(t.trim_start_matches('<')).into());
        self.rows.insert(0, (Tone::Faint, titles.collect()));
        let widest = |column: usize| self.rows.iter().map(|row| row.1[column].width()).max();
        let mut widths: Vec<_> = (0..is_text.len()).map(|c| widest(c).unwrap_or(0)).collect();

        if let Some(room) = page.width {
            let needed = |used: &[usize], cap: usize| {
                let width = |&c: &usize| if is_text[c] { widths[c].min(cap) } else { widths[c] };
                used.iter().map(width).sum::<usize>() + GAP.len() * (used.len() - 1)
            };
            // On a narrow page the last figures give way, since the names are what matters.
            while needed(&used, LEAST) > room
                && let Some(last) = used.iter().rposition(|&c| !is_text[c]).filter(|&at| at > 1)
            {
                used.remove(last);
            }
            let cap = (LEAST..=room).rfind(|&cap| needed(&used, cap) <= room).unwrap_or(LEAST);
            used.iter().filter(|&&c| is_text[c]).for_each(|&c| widths[c] = widths[c].min(cap));
        }

        let mut details = self.details.iter().peekable();
        for (number, (tone, cells)) in self.rows.iter().enumerate() {
            let cell = |&column: &usize| {
                let content = fit(&cells[column], widths[column]);
                let padding = " ".repeat(widths[column].saturating_sub(content.width()));
                if is_text[column] { content + &padding } else { padding + &content }
            };
            page.put(*tone, &used.iter().map(cell).collect::<Vec<_>>().join(GAP));
            while let Some((_, text)) = details.next_if(|detail| detail.0 == number) {
                page.name(Tone::Faint, "    ", text);
            }
        }
    }
}
