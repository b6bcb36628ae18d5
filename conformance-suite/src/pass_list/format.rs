//! The text of a pass list: names that share a prefix go on one line, as in `op/Add/odd/{float16,float32}`.

use std::collections::{BTreeMap, BTreeSet};

const LINE_WIDTH: usize = 120;

pub(super) fn parse(text: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.strip_suffix('}').and_then(|line| line.split_once('{')) {
            Some((prefix, endings)) => names.extend(endings.split(',').map(|ending| format!("{prefix}{ending}"))),
            None => names.extend([line.to_owned()]),
        }
    }
    names
}

/// Splits a name after its last slash. Names as in `test_abs_example` are split after the word for their operator.
fn split(name: &str) -> (&str, &str) {
    let folder = name.rfind('/').map_or(0, |slash| slash + 1);
    let operator = name[folder..].strip_prefix("test_").map(|rest| rest.find('_').unwrap_or(rest.len()));
    name.split_at(folder + operator.map_or(0, |length| "test_".len() + length))
}

pub(super) fn write(names: &BTreeSet<String>) -> String {
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (prefix, ending) in names.iter().map(|name| split(name)) {
        groups.entry(prefix).or_default().push(ending);
    }
    let mut text = String::new();
    for (prefix, endings) in groups {
        let mut rest = &endings[..];
        while !rest.is_empty() {
            let fits = |count: &usize| prefix.len() + rest[..*count].join(",").len() + 2 <= LINE_WIDTH;
            let (line, later) = rest.split_at((2..=rest.len()).take_while(fits).last().unwrap_or(1));
            text += &match line {
                [only] => format!("{prefix}{only}\n"),
                _ => format!("{prefix}{{{}}}\n", line.join(",")),
            };
            rest = later;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_grouped_and_read_back() {
        let text = "op/Add/odd/{float32,int8}\ntest_abs{,_example}\ntrap/scalars\n";
        let names = ["op/Add/odd/float32", "op/Add/odd/int8", "test_abs", "test_abs_example", "trap/scalars"];
        assert_eq!(Vec::from_iter(parse(text)), names);
        assert_eq!(write(&parse(text)), text);

        let many: BTreeSet<String> = (0..200).map(|seed| format!("random/graph_{seed}")).collect();
        assert_eq!(parse(&write(&many)), many);
        assert!(write(&many).lines().all(|line| line.len() <= LINE_WIDTH));
    }
}
