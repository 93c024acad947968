//! The language: `def NAME`, then statements, one to a line.

pub enum Action {
    /// `call NAME TIMES`, with the callee's index.
    Call(usize, u32),
    /// `checksum BLOCKS`
    Checksum(u32),
    /// `sleep MILLISECONDS`
    Sleep(u32),
}

pub struct Definition {
    pub name: String,
    /// What the profiler calls it. Made once, here, so that a call costs a few nanoseconds.
    pub function: sprofile::Function,
    pub line: u32,
    pub body: Vec<(u32, Action)>,
}

pub fn parse(source: &str, file: &str) -> Result<Vec<Definition>, String> {
    let lines = source.trim_start_matches('\u{FEFF}').lines().map(|line| {
        line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>()
    });
    let lines: Vec<_> = (1..).zip(lines).filter(|(_, words)| !words.is_empty()).collect();
    let is_definition = |words: &[&str]| matches!(words, ["def", _]);
    let names: Vec<_> =
        lines.iter().filter(|(_, words)| is_definition(words)).map(|(_, words)| words[1]).collect();

    let mut program: Vec<Definition> = Vec::new();
    for &(line, ref words) in &lines {
        let fault = |problem: &str| format!("{file}:{line}: {problem}");
        let number = |text: &str| text.parse().map_err(|_| fault("expected a whole number"));
        let action = match words[..] {
            ["def", name] => {
                let function = sprofile::Function::new(name, file);
                program.push(Definition { name: name.into(), function, line, body: Vec::new() });
                continue;
            }
            ["call", name, times] => {
                let callee = names.iter().position(|&other| other == name);
                Action::Call(callee.ok_or_else(|| fault("no such function"))?, number(times)?)
            }
            ["checksum", blocks] => Action::Checksum(number(blocks)?),
            ["sleep", ms] => Action::Sleep(number(ms)?),
            _ => return Err(fault("expected def NAME, call NAME N, checksum N or sleep N")),
        };
        program.last_mut().ok_or_else(|| fault("expected def NAME"))?.body.push((line, action));
    }
    Ok(program)
}
